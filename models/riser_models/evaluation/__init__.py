"""How well a bundle does on labelled reads. Start at `evaluate`."""

from riser_models.evaluation.estimates import Estimate
from riser_models.evaluation.evidence import record, validations
from riser_models.evaluation.figures import FIGURE_TITLES, TargetFigures
from riser_models.evaluation.scoring import Evaluation, Examination, Observations, evaluate
from riser_models.evaluation.tails import read_tail_ends

__all__ = [
    "FIGURE_TITLES",
    "Estimate",
    "Evaluation",
    "Examination",
    "Observations",
    "TargetFigures",
    "evaluate",
    "read_tail_ends",
    "record",
    "validations",
]
