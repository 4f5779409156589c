# TRANSITIONAL file: an old import path, kept until its users have moved.
from riser_models.evaluation.scoring import is_in_target as is_in_target

__all__ = ["is_in_target"]
