"""Teaches a streaming class model new classes, starting from what it already knows of signal."""

from collections.abc import Sequence

import numpy as np
import torch

from riser_models.bundle import Bundle
from riser_models.errors import InputError
from riser_models.inference.frames import POINT_SAMPLES, points_of
from riser_models.inference.targets import CONTROL_RULE, class_names
from riser_models.playback import Player
from riser_models.synthesis.pore import Pore
from riser_models.training.loop import Plan
from riser_models.training.material import LabelledReads, Material
from riser_models.training.networks import Reader
from riser_models.training.sources import RecordedSource, SegmentedRead, Source, SyntheticSource
from riser_models.training.streaming_bundle import Networks
from riser_models.training.streaming_fit import Diet, fit_reader

CPU_READS, GPU_READS = 96, 512
SEQUENCE_STEPS = 8000
PASSES_OVER_READS = 40
MIN_STEPS = 150
TUNED_HORIZON_FRAMES = 256  # A briefly trained model needs to hear more of a read than a shipped one.


def usual_steps(material: Material) -> int:
    if material.transcriptome:
        return SEQUENCE_STEPS
    return max(PASSES_OVER_READS * sum(1 for _ in material.parts["train"].reads) // CPU_READS, MIN_STEPS)


def tune(trunk: Bundle, material: Material, plan: Plan, from_scratch: bool = False) -> Networks:
    """The finder stays as it is. With `from_scratch` the reader forgets everything, for fair comparisons."""
    torch.manual_seed(plan.seed)
    networks = Networks.of(trunk)
    reader = Reader(len(material.leaves), networks.reader.shape)
    if not from_scratch:
        known = {
            name: value
            for name, value in networks.reader.state_dict().items()
            if not name.startswith("leaf.")
        }
        reader.load_state_dict(known, strict=False)
        if not material.transcriptome:
            _inherit_classes(reader, material.leaves, networks.reader, trunk)

    source: Source
    held_out: Source
    if material.transcriptome:
        source = held_out = SyntheticSource(material.kit, Pore.of(material.kit), material.transcriptome)
    else:
        source, held_out = (
            _recorded(trunk, material.parts[part], material.leaves) for part in ("train", "calibration")
        )
    diet = Diet(
        CPU_READS if plan.device == "cpu" else GPU_READS,
        frames=56,
        long_frames=TUNED_HORIZON_FRAMES,
        long_every=5,
        bases_weight=0.3,
    )
    fit_reader(reader, source, held_out, diet, plan)
    return Networks(networks.finder, reader)


def _inherit_classes(reader: Reader, leaves: Sequence[str], teacher: Reader, trunk: Bundle) -> None:
    """A class that the trunk knows by the same name starts from that knowledge, so few reads will do."""
    known = {name.casefold(): members for name, members in class_names(trunk.manifest).items()}
    known |= {leaf.casefold(): (leaf,) for leaf in trunk.manifest.leaves}
    with torch.no_grad():
        for index, leaf in enumerate(leaves):
            if rows := [trunk.manifest.leaves.index(member) for member in known.get(leaf.casefold(), ())]:
                reader.leaf.weight[index] = teacher.leaf.weight[rows].mean(dim=0)


def _recorded(trunk: Bundle, part: LabelledReads, leaves: Sequence[str]) -> RecordedSource:
    """The trunk says where each read's tail lies."""
    reads = list(part.reads)
    segmented = []
    for read, call in zip(reads, Player(trunk, full_window=True).play(reads, CONTROL_RULE), strict=True):
        if call.tail_start is not None and call.tail_end is not None:
            points = points_of(read.signal_pa).astype(np.float16)
            starts = np.array([call.tail_start, call.tail_end, len(points) * POINT_SAMPLES])
            segmented.append(SegmentedRead(points, starts, leaf=leaves.index(part.labels[read.read_id])))
    if missing := set(leaves) - {leaves[read.leaf] for read in segmented}:
        raise InputError(f"too few reads of {', '.join(sorted(missing))} reach their transcript")
    return RecordedSource(segmented)
