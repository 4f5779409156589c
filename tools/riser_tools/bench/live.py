"""A real daemon on a simulator's RNA004 flow cells, in real time, with targets of each kind."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from riser_models.kits import RNA004
from riser_tools.bench.harness import BARCODES, Row, Workbench
from riser_tools.practice import practice
from riserctl import Client

WARM_UP_SECONDS, MEASURED_SECONDS = 8, 10
MAX_MEGABYTES = 1000


class Device(NamedTuple):
    positions: int
    channels: int
    chunk_seconds: float
    max_cores: float
    max_p99_ms: float
    target: str = "class and barcode"


DEVICES = (
    Device(1, 512, 1.0, max_cores=0.2, max_p99_ms=25),
    Device(5, 512, 1.0, max_cores=1, max_p99_ms=100),
    Device(1, 3000, 0.4, max_cores=1, max_p99_ms=100),
    Device(1, 512, 0.4, max_cores=0.5, max_p99_ms=100, target="100 genes"),
    Device(1, 3000, 0.4, max_cores=1, max_p99_ms=100, target="globin, mtRNA and rRNA"),
)
SEQUENCE_TARGETS = {
    "100 genes": [f"SIM-MRNA{number}" for number in range(1, 101)],
    "globin, mtRNA and rRNA": ["globin", "mtRNA", "rRNA"],
}


def rows(bench: Workbench) -> Iterator[Row]:
    return (_measure(bench, device) for device in DEVICES)


def _measure(bench: Workbench, device: Device) -> Row:
    channels = bench.size(device.channels, 12)
    depleted = SEQUENCE_TARGETS.get(device.target)
    session = practice(
        gene_targets=bool(depleted),
        kit=RNA004.name,
        barcodes=[] if depleted else [1] * len(BARCODES),
        seed=1,
        positions=device.positions,
        channels=channels,
        chunk_seconds=device.chunk_seconds,
    )
    with session as live, ExitStack() as stack:
        assert live.daemon
        process, positions = Path(f"/proc/{live.daemon.pid}"), live.simulator.positions
        live.wait_for(lambda _: all(position.streams for position in positions.values()))
        clients = [stack.enter_context(Client(live.client.address, position=name)) for name in positions]
        if depleted:  # A user's daemon has long been ready when a target is set.
            clients[0].set_target("SIM-MRNA1", mode="deplete")
        asked_at = time.monotonic()
        for client in clients:
            if depleted:
                client.set_target(depleted, mode="deplete")
                continue
            # Every barcode is wanted, so that every read goes through the class model as well.
            client.set_target(
                "coding", barcodes=BARCODES, barcode_model="synthetic4-rna004", accept_unvalidated=True
            )
        answer_seconds = (time.monotonic() - asked_at) / len(clients)

        def counters() -> tuple[float, ...]:
            return time.monotonic(), _cpu_seconds(process), sum(each.stats().total.reads for each in clients)

        time.sleep(bench.size(WARM_UP_SECONDS, 1))
        before = counters()
        time.sleep(bench.size(MEASURED_SECONDS, 1))
        seconds, cpu_seconds, reads = (end - start for start, end in zip(before, counters(), strict=True))
        stats = [client.stats() for client in clients]
        megabytes = int(re.findall(r"VmHWM:\s*(\d+)", (process / "status").read_text())[0]) * 1024 / 1e6
    cores = cpu_seconds / seconds
    p99_ms, shed = max(each.latency_p99_ms for each in stats), sum(each.chunks_shed for each in stats)
    return Row(
        f"riserd, {device.positions} x {channels:,} channels, {device.chunk_seconds} s chunks, "
        f"{device.target} (synthetic)",
        f"{cores:.2f} core, {megabytes:.0f} MB, {reads / seconds:,.0f} reads/s",
        "real time",
        f"p99 {p99_ms:.0f} ms, {shed:,} chunks shed; set in {answer_seconds:.1f} s",
        f"{device.max_cores:g} core, 1 GB, p99 under {device.max_p99_ms} ms, none shed",
        cores <= device.max_cores and megabytes <= MAX_MEGABYTES and p99_ms < device.max_p99_ms and not shed,
    )


def _cpu_seconds(process: Path) -> float:
    user_ticks, system_ticks = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")
