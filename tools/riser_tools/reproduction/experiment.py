"""Sequences the held-out reads on three simulated flow cells, under one real daemon."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from riser_models.bundle import Bundle
from riser_models.errors import InputError
from riser_models.inference.manifest import Preset
from riser_models.io.progress import progress_bar
from riser_models.labelling.genes import CODING_CLASSES, NONCODING_CLASSES
from riser_models.labelling.holdout import part_of
from riser_models.labels import read_labels
from riser_models.signal_files import SignalRead, read_signals
from riser_sim.molecules import Molecule
from riser_sim.records import ReadRecord
from riser_tools.practice import NO_DEADLINES, Practice, practice
from riserctl import Client
from riserd.policy.rules import Rule

READS_FILE, LABELS_FILE = "reads/hela_rna002.pod5", "reads/hela_rna002.labels.tsv"
CONTROL_THIRD = 1
SEED = 1


class Arm(NamedTuple):
    """One condition, on the channels with `channel % 3 == third`. Its control is on the same flow cell."""

    position: str
    third: int
    mode: Literal["enrich", "deplete"]
    classes: tuple[str, ...]
    preset: Preset

    @property
    def target(self) -> str:
        return f"{self.mode} {' + '.join(self.classes)}"

    @property
    def rule(self) -> Rule:
        return Rule(classes=self.classes, mode=self.mode, preset=self.preset)


ARMS = (
    Arm("SIM1", 2, "enrich", ("noncoding",), "balanced"),
    Arm("SIM2", 2, "enrich", ("noncoding",), "careful"),
    Arm("SIM1", 0, "enrich", ("coding",), "balanced"),
    Arm("SIM2", 0, "enrich", ("coding",), "careful"),
    Arm("SIM3", 0, "deplete", ("mRNA", "mtRNA"), "balanced"),
    Arm("SIM3", 2, "deplete", ("mRNA", "mtRNA"), "careful"),
)


def held_out_reads(data_dir: Path) -> tuple[list[SignalRead], dict[str, str]]:
    """The test part's coding and non-coding reads, and their labels."""
    for name in (READS_FILE, LABELS_FILE):
        if not (data_dir / name).is_file():
            raise InputError(f"{data_dir} has no {name}; docs/reproduce.md says where it comes from")
    labels = {
        read_id: label
        for read_id, label in read_labels(data_dir / LABELS_FILE).items()
        if part_of(read_id) == "test" and label in CODING_CLASSES | NONCODING_CLASSES
    }
    reads = [read for read in read_signals([data_dir / READS_FILE]) if read.read_id in labels]
    if not reads:
        raise InputError(f"{data_dir / LABELS_FILE} labels no read of the test part")
    return reads, labels


def sequence_live(
    reads: Sequence[SignalRead],
    labels: Mapping[str, str],
    bundle: Bundle,
    seconds: float,
    channels: int,
    directory: Path | None,
) -> list[ReadRecord]:
    """The molecules that entered a pore in `seconds`. One that was kept counts whole, finished or not."""
    molecules = [
        Molecule(read.adc, read.offset, read.scale, labels[read.read_id], "", read.read_id) for read in reads
    ]
    with practice(
        directory,
        molecules=molecules,
        daemon_settings={**NO_DEADLINES, "default_models": bundle.folder.resolve()},
        kit=bundle.kit.name,
        channels=channels,
        positions=len({arm.position for arm in ARMS}),
        speed=0,
        seed=SEED,
    ) as live:
        simulator, positions = live.simulator, live.simulator.positions.values()
        simulator.wait_until(lambda: all(position.streams for position in positions))
        simulator.advance(simulator.settings.send_seconds)
        live.wait_for_state("sequencing")
        for arm in ARMS:
            with Client(live.client.address, arm.position) as client:
                client.set_target(
                    *arm.classes, channels=f"mod3={arm.third}", mode=arm.mode, preset=arm.preset
                )
        live.advance_until_gates_open()
        rate_hz = bundle.kit.sample_rate_hz
        first_sample = round((simulator.elapsed_seconds + 1) * rate_hz)
        # Run on past the age limit, so that every read that began in time has been kept or ejected.
        _advance(live, 1 + seconds + bundle.kit.max_age_seconds + 1)
        if live.client.status().revision != len(ARMS):
            raise InputError("a guard stopped a group, so the run is void; --dir keeps the daemon's log")
        for position in positions:
            position.stop_run()
        live.wait_for_state("idle")
        return [
            read if read.ejected else read._replace(samples_sequenced=read.samples_total)
            for position in positions
            for read in position.reads(unfinished=True)
            if 0 <= read.start_sample - first_sample < seconds * rate_hz
        ]


def _advance(live: Practice, seconds: float) -> None:
    """The simulator waits for the daemon at each step, so that a slow machine gives the same result."""
    with progress_bar("Sequencing", math.ceil(seconds)) as advance:
        for _ in range(math.ceil(seconds)):
            live.advance(1)
            advance(1)
