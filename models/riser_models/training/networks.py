# TRANSITIONAL file: an old import path, kept until its users have moved.
from riser_models.training.classes.networks import State as State
from riser_models.training.classes.networks import StridedConvolution as Window
from riser_models.training.classes.networks import run_lstm as recur

__all__ = ["State", "Window", "recur"]
