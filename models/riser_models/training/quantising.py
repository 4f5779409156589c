# TRANSITIONAL file: an old import path, kept until its users have moved.
from riser_models.training.export import quantise as quantise

__all__ = ["quantise"]
