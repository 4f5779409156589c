"""From a user's material to a calibrated bundle with a held-out report."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from riser_models.bundle import Bundle, default_bundle, load_bundle
from riser_models.calibration import calibrate
from riser_models.evaluation import Evaluation, evaluate, record, validations
from riser_models.inference.architectures.streaming import ARCHITECTURE
from riser_models.manifest import OTHER
from riser_models.splits import Part
from riser_models.training.labelled import LabelledRead
from riser_models.training.loop import Plan
from riser_models.training.material import Material
from riser_models.training.published.options import PublishedOptions
from riser_models.training.published.train import train_published
from riser_models.training.tuning import TUNED_HORIZON_FRAMES, tune, usual_steps

PUBLISHED_STEPS = 20_000


@dataclass(frozen=True)
class Request:
    name: str
    architecture: str = ARCHITECTURE
    trunk: str | None = None  # The shipped model of the kit, if not given.
    from_scratch: bool = False
    steps: int | None = None
    published: PublishedOptions = field(default_factory=PublishedOptions)


def train(material: Material, request: Request, plan: Plan, folder: Path) -> tuple[Bundle, Evaluation]:
    """Fill `folder`. The plan's steps give way to the request's, or to what is usual for such material."""
    kit = material.kit
    manifest = material.manifest(
        request.name,
        request.architecture,
        organism="as in the training data",
        priors=material.priors,
        targets={leaf: (leaf,) for leaf in material.leaves if leaf != OTHER},
    )
    if request.architecture == ARCHITECTURE:
        trunk = load_bundle(request.trunk) if request.trunk else default_bundle(kit)
        trunk.require_chemistry(kit, kit.sample_rate_hz, "the training data")
        plan = replace(plan, steps=request.steps or usual_steps(material))
        inherited = "tail finder" if request.from_scratch else "weights"
        origin = f"Started from the {inherited} of {trunk.manifest.name}"
        manifest = manifest.model_copy(update={"trained_on": (*manifest.trained_on, origin)})
        bundle = tune(trunk, material, plan, request.from_scratch).seal(
            manifest, folder, TUNED_HORIZON_FRAMES
        )
    else:
        plan = replace(plan, steps=request.steps or PUBLISHED_STEPS)
        training, validation = (labelled_reads(material, part) for part in ("train", "calibration"))
        bundle = train_published(
            request.architecture, training, validation, manifest, request.published, plan, folder
        )

    calibration, test = material.parts["calibration"], material.parts["test"]
    bundle = calibrate(bundle, calibration.reads, calibration.labels)
    test_reads = list(test.reads)
    evaluation = evaluate(bundle, test_reads, test.labels)
    return record(bundle, validations(evaluation, "reads held out of training")), evaluation


def labelled_reads(material: Material, name: Part) -> list[LabelledRead]:
    part = material.parts[name]
    return [
        LabelledRead(read.adc, read.offset, read.scale, material.leaves.index(part.labels[read.read_id]))
        for read in part.reads
    ]
