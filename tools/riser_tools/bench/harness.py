"""What every benchmark needs: inputs of a chosen size, the cost of a whole command, and a row to report."""

import compileall
import importlib.util
import itertools
import subprocess
import sys
import uuid
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from riser_models.kits import RNA002
from riser_models.labelling.holdout import part_of
from riser_models.signal_files import SignalRead, read_signals, write_pod5
from riser_models.synthesis.library import SyntheticLibrary
from riser_models.synthesis.recording import recordings

Size = TypeVar("Size")
DISTINCT_SYNTHETIC_READS = 1000
BARCODES = ("bc_1", "bc_2", "bc_3", "bc_4")


@dataclass(frozen=True)
class Row:
    what: str
    figure: str
    baseline: str
    result: str
    goal: str = ""
    met: bool = True  # Whether the result reaches the goal.


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    wall_seconds: float
    peak_megabytes: float


def cost_of(program: str, *arguments: object) -> Cost:
    """Run one of the installed commands, and measure it with its child processes."""
    command = [str(Path(sys.executable).with_name(program)), *map(str, arguments)]
    meter = [sys.executable, "-IS", str(Path(__file__).with_name("meter.py"))]
    with subprocess.Popen(meter + command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        try:
            figures, errors = run.communicate()
        except KeyboardInterrupt:
            run.terminate()
            run.communicate()
            raise
    if run.returncode:
        raise ChildProcessError(f"{' '.join(command)} failed: {errors.strip()}")
    cpu_seconds, wall_seconds, peak_kib = map(float, figures.split())
    return Cost(cpu_seconds, wall_seconds, peak_kib * 1024 / 1e6)


def compile_packages() -> None:
    """As pip does when it installs. An editable install may compile its source again at every start."""
    for package in ("riser_protos", "riserctl", "riser_models", "riserd", "riser_sim", "riser_tools"):
        if (spec := importlib.util.find_spec(package)) and spec.origin:
            compileall.compile_dir(Path(spec.origin).parent, quiet=2)


def numbered_id(number: int) -> str:
    return str(uuid.UUID(int=number))


@dataclass
class Workbench:
    """The inputs: RNA002 reads. With `data`, they are HeLa reads that no model trained on; else synthetic."""

    scratch: Path
    data: Path | None
    quick: bool = False

    def size(self, full: Size, quick: Size) -> Size:
        return quick if self.quick else full

    @property
    def signal(self) -> str:
        return "real" if self.data else "synthetic"

    @cached_property
    def reads(self) -> list[SignalRead]:
        if not self.data:
            return self.synthetic_reads
        hela = read_signals([self.data / "reads/hela_rna002.pod5"])
        return [read for read in hela if part_of(read.read_id) == "test"]

    @cached_property
    def synthetic_reads(self) -> list[SignalRead]:
        library = SyntheticLibrary(RNA002, 0, barcodes=[1] * len(BARCODES))
        rng = np.random.default_rng([0, RNA002.sample_rate_hz, len(BARCODES)])  # As in `riser synth`.
        return [read for read, _ in recordings(library, self.size(DISTINCT_SYNTHETIC_READS, 100), rng)]

    def pod5(self, count: int, synthetic: bool = False, first_id: int = 0) -> Path:
        """A file of `count` reads, made by repeating the distinct ones under new ids."""
        path = self.scratch / f"{'synthetic' if synthetic else self.signal}-{count}-{first_id}.pod5"
        if not path.exists():
            reads = itertools.cycle(self.synthetic_reads if synthetic else self.reads)
            write_pod5(
                path,
                (replace(next(reads), read_id=numbered_id(first_id + number)) for number in range(count)),
            )
        return path
