# TRANSITIONAL file: an old import path, kept until its users have moved.
from riser_models.training.classes.sources import IGNORED as IGNORED
from riser_models.training.classes.sources import Arrays as Arrays
from riser_models.training.classes.sources import SegmentedRead as SegmentedRead

__all__ = ["IGNORED", "Arrays", "SegmentedRead"]
