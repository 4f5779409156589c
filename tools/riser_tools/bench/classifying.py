"""`riser classify` against the RISER paper's network."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from riser_models.inference.runtime import Runtime
from riser_models.kits import RNA002
from riser_models.recipes.sequence_targets import most_expressed_mrnas
from riser_models.reference.index import open_reference
from riser_tools.bench.harness import Row, Workbench, cost_of

READS = 10_000
ROUNDS = 3
WINDOW_SECONDS = 4
BASELINE_BATCH, BASELINE_BATCHES = 32, 8


class Case(NamedTuple):
    name: str
    options: tuple[object, ...]
    goal_ratio: float  # The CNN's time divided by ours.


def rows(bench: Workbench) -> Iterator[Row]:
    """The baseline and the command run in turns, so that both meet the same load. Each gives its median."""
    reads, paper_cnn_ms = bench.size(READS, 100), _paper_cnn(bench)
    cases = [Case(name, ("--target", name), 10) for name in ("mtRNA", "coding", "noncoding")]
    cases += _sequence_cases(bench.data, bench.scratch) if bench.data and not bench.quick else []

    def classify_ms(case: Case) -> float:
        arguments = bench.pod5(reads), *case.options, "-o", bench.scratch / "calls.tsv"
        return 1000 * cost_of("riser", "classify", *arguments).cpu_seconds / reads

    rounds = [[paper_cnn_ms(), *map(classify_ms, cases)] for _ in range(bench.size(ROUNDS, 1))]
    baseline_ms, *ours = np.median(rounds, axis=0)
    for case, ours_ms in zip(cases, ours, strict=True):
        yield Row(
            f"classify {case.name}, CPU a read, start-up included ({bench.signal})",
            f"{ours_ms:.2f} ms",
            f"{baseline_ms:.2f} ms, the paper's CNN on one window",
            f"{baseline_ms / ours_ms:.1f}x less",
            f"{case.goal_ratio:g}x",
            baseline_ms / ours_ms >= case.goal_ratio,
        )


def _sequence_cases(data: Path, scratch: Path) -> list[Case]:
    """The reference is indexed here, so the commands find it ready."""
    human = data / "references/human.fa.gz"
    ranked = most_expressed_mrnas(data, open_reference([human]), 3000)
    for count in 100, 3000:
        (scratch / f"top{count}.txt").write_text("\n".join(ranked[:count]))
    common = "--chunk-seconds", 0.4, "--reference", human
    return [
        Case("chrM by sequence", (*common, "--target", "chrM"), 2),
        Case("100 genes", (*common, "--genes", scratch / "top100.txt"), 1),
        Case("3,000 genes", (*common, "--genes", scratch / "top3000.txt"), 0.2),
        Case("noncoding against the whole reference", (*common, "--target", "noncoding"), 0.2),
    ]


def _paper_cnn(bench: Workbench) -> Callable[[], float]:
    """A function that times the paper's network, in CPU milliseconds for one window."""
    from riser_models.published.riser.networks import export_paper_cnn

    export_paper_cnn(bench.scratch / "cnn.onnx")
    session = Runtime().open(bench.scratch / "cnn.onnx")
    shape = BASELINE_BATCH, WINDOW_SECONDS * RNA002.sample_rate_hz
    windows = {"windows": np.random.default_rng(0).standard_normal(shape, np.float32)}

    def window_ms() -> float:
        session.run(None, windows)
        started = time.thread_time()
        for _ in range(BASELINE_BATCHES):
            session.run(None, windows)
        return 1000 * (time.thread_time() - started) / (BASELINE_BATCHES * BASELINE_BATCH)

    return window_ms
