"""What a user should be told on choosing a target, beside its expected losses."""

from riser_models.bundle import Bundle
from riser_models.inference.targets import Target, class_names

NOTABLE_DIFFERENCE = 0.01  # Losses, as shares of a class's reads, that differ by less get no note.


def loss_notes(bundle: Bundle, target: Target) -> list[str]:
    """A note if a class loses a different share of its reads when enriched alone than in a wider target.

    Only the class with the largest loss is compared, and only under a preset. The list has one note or none.
    """
    own = {loss.class_name: loss.share for loss in target.loss_if_enriched}
    presets = (
        preset
        for calibrated in bundle.calibration.targets
        for preset, point in calibrated.presets.items()
        if point is target.operating_point
    )
    if not own or (preset := next(presets, None)) is None:
        return []
    worst = max(own, key=own.__getitem__)
    for name, classes in class_names(bundle.manifest).items():
        if worst in classes and (len(classes) == 1) != (len(target.classes) == 1):
            other = {loss.class_name: loss.share for loss in bundle.target([name], preset).loss_if_enriched}
            if abs(other.get(worst, own[worst]) - own[worst]) >= NOTABLE_DIFFERENCE:
                return [
                    f"enriching {name} instead would lose {other[worst]:.1%} of {worst}, "
                    f"not {own[worst]:.1%}: each target has its own thresholds, "
                    f"which weigh {worst} by its share of the wanted reads"
                ]
    return []
