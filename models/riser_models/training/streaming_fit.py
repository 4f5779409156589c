# TRANSITIONAL file: an old import path, kept until its users have moved.
from riser_models.training.classes.fit import frame_loss as frame_loss
from riser_models.training.loop import VALIDATION_STEP as VALIDATION_STREAM
from riser_models.training.loop import optimizers_for as optimizers_for

__all__ = ["VALIDATION_STREAM", "frame_loss", "optimizers_for"]
