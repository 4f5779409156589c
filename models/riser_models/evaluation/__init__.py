"""Measures how well a bundle calls labelled reads. `evaluate` is the entry point."""

from riser_models.evaluation.estimates import Estimate
from riser_models.evaluation.evidence import record, validations
from riser_models.evaluation.figures import FIGURE_TITLES, TargetFigures
from riser_models.evaluation.scoring import Evaluation, Evaluator, Observations, evaluate
from riser_models.evaluation.tails import read_tail_ends

__all__ = [
    "FIGURE_TITLES",
    "Estimate",
    "Evaluation",
    "Evaluator",
    "Observations",
    "TargetFigures",
    "evaluate",
    "read_tail_ends",
    "record",
    "validations",
]
