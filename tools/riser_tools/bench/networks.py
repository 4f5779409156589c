"""Our barcode model and the imported networks, each against the way that the papers' tools work."""

from collections.abc import Iterator

from riser_models.bundle import load_bundle
from riser_models.published.layers import CHANNELS, WIDTH
from riser_tools.bench.barcode_costs import compare_demux, compare_pair
from riser_tools.bench.harness import Row, Workbench
from riser_tools.bench.imported_costs import compare_deeplexicon, compare_riser, random_resnet
from riser_tools.bench.timing import Costs

DEMUX_GOAL, PAIR_GOAL, RISER_GOAL, DEEPLEXICON_GOAL = 100, 1.3, 3, 2.5


def rows(bench: Workbench) -> Iterator[Row]:
    barcodes = load_bundle("synthetic4-rna002")
    demux = compare_demux(bench.pod5(bench.size(1000, 2), synthetic=True), barcodes)
    yield _saving("demux, CPU a read (synthetic)", demux, "by ResNet-20", DEMUX_GOAL)

    pair = compare_pair(bench.synthetic_reads[: bench.size(512, 16)], barcodes)
    ratio = pair.measured_seconds / pair.baseline_seconds
    yield Row(
        "Class and barcode together, CPU a read (synthetic)",
        f"{1000 * pair.measured_seconds:.2f} ms",
        f"{1000 * pair.baseline_seconds:.2f} ms for class alone",
        f"{ratio:.2f}x",
        f"{PAIR_GOAL}x at most",
        ratio <= PAIR_GOAL,
    )

    each, loop = f"CPU a read ({bench.signal})", "a read at a time in PyTorch"
    costs = compare_riser(bench.reads[: bench.size(48, 4)])
    yield _saving(f"Imported RISER bundle, {each}", costs, loop, RISER_GOAL)
    for axis, along in ((CHANNELS, "channels"), (WIDTH, "width")):
        costs = compare_deeplexicon(bench.reads[: bench.size(16, 2)], random_resnet(axis))
        what = f"Imported DeePlexiCon bundle, normalised along the {along}, {each}"
        yield _saving(what, costs, loop, DEEPLEXICON_GOAL)


def _saving(what: str, costs: Costs, baseline: str, goal: float) -> Row:
    baseline_seconds, seconds = costs
    ratio = baseline_seconds / seconds
    figures = f"{1000 * seconds:.2f} ms", f"{1000 * baseline_seconds:.1f} ms {baseline}", f"{ratio:.1f}x less"
    return Row(what, *figures, f"{goal}x", ratio >= goal)
