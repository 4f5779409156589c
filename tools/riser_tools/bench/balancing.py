"""A skewed pool of four synthetic barcodes, balanced by a real daemon, beside control channels."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing

from riser_models.evaluation.estimates import Z
from riser_models.inference.barcodes import UNCLASSIFIED_NAME
from riser_sim.records import ReadRecord
from riser_tools.bench.harness import Row, Workbench
from riser_tools.practice import NO_DEADLINES, practice
from riserd.journal.schema import journal_paths, read_journal

POOL = {"bc_1": 70, "bc_2": 20, "bc_3": 7, "bc_4": 3}
CHANNELS, MINUTES = 512, 20
MAX_SPREAD = 0.15


def rows(bench: Workbench) -> Iterator[Row]:
    """The even channels are balanced, and the odd ones are controls."""
    with practice(
        bench.scratch / "balancing",
        daemon_settings=NO_DEADLINES,
        channels=CHANNELS,
        barcodes=tuple(POOL.values()),
        send_seconds=0.25,
        signal_uses=1,
        seed=1,
        speed=0,
    ) as live:
        live.client.balance(channels="mod2=0")
        live.wait_for(lambda _: live.simulator.position.streams)
        live.advance(60 * MINUTES)
        live.stop_daemon()
        reads = live.simulator.position.reads()
        with closing(read_journal(journal_paths(live.state_dir)[0])) as journal:
            calls = {row["read_id"]: row["barcode"] for row in journal.execute("SELECT * FROM reads")}
    balanced, control = (
        [one for one in reads if one.channel % 2 == odd and not one.ejected] for odd in (0, 1)
    )

    def called(kept: Iterable[ReadRecord]) -> Counter[str]:
        return Counter(calls.get(read.read_id) or UNCLASSIFIED_NAME for read in kept)

    counts, control_counts = called(balanced), called(control)
    spread = max(counts[name] for name in POOL) / min(counts[name] for name in POOL) - 1
    yield Row(
        f"Balancing 70:20:7:3 for {MINUTES} min (synthetic): kept reads by called barcode, and unclassified",
        _listed(counts),
        _listed(control_counts),
        f"within {spread:.1%}",
        f"within {MAX_SPREAD:.0%}",
        spread <= MAX_SPREAD,
    )
    yield Row("Their true shares, unclassified included", _true_shares(balanced), _true_shares(control), "")
    rare, control_rare = (sum(read.barcode == "bc_4" for read in kept) for kept in (balanced, control))
    gain, margin = rare / control_rare, math.exp(Z * math.sqrt(1 / rare + 1 / control_rare))
    result = f"{gain:.2f}x (95%: {gain / margin:.2f} to {gain * margin:.2f})"
    yield Row("Whole reads that are truly bc_4", f"{rare:,}", f"{control_rare:,}", result)


def _listed(counts: Counter[str]) -> str:
    return " / ".join(f"{counts[name]:,}" for name in (*POOL, UNCLASSIFIED_NAME))


def _true_shares(kept: Sequence[ReadRecord]) -> str:
    counts = Counter(read.barcode for read in kept)
    return " / ".join(f"{counts[name] / len(kept):.0%}" for name in POOL)
