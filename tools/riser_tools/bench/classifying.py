"""`riser classify` against the RISER paper's network."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from riser_models.inference.runtime import Runtime
from riser_models.kits import RNA002
from riser_tools.bench.harness import Row, Workbench, cost_of

READS = 10_000
TARGETS = ("mtRNA", "coding", "noncoding")
ROUNDS = 5
WINDOW_SECONDS = 4
BASELINE_BATCH, BASELINE_BATCHES = 32, 8
GOAL_RATIO = 10


def rows(bench: Workbench) -> Iterator[Row]:
    """The baseline and the command run in turns, so that both meet the same load. Each gives its median."""
    reads, paper_cnn_ms = bench.size(READS, 100), _paper_cnn(bench)

    def classify_ms(target: str) -> float:
        arguments = bench.pod5(reads), "--target", target, "-o", bench.scratch / "calls.tsv"
        return 1000 * cost_of("riser", "classify", *arguments).cpu_seconds / reads

    rounds = [[paper_cnn_ms(), *map(classify_ms, TARGETS)] for _ in range(bench.size(ROUNDS, 1))]
    baseline_ms, *ours = np.median(rounds, axis=0)
    for target, ours_ms in zip(TARGETS, ours, strict=True):
        yield Row(
            f"classify {target}, CPU a read, start-up included ({bench.signal})",
            f"{ours_ms:.2f} ms",
            f"{baseline_ms:.2f} ms, the paper's CNN on one window",
            f"{baseline_ms / ours_ms:.1f}x less",
            f"{GOAL_RATIO}x",
            baseline_ms / ours_ms >= GOAL_RATIO,
        )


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
