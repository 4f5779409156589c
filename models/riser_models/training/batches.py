# TRANSITIONAL file: an old import path, kept until its users have moved.
from riser_models.training.classes.batches import BatchStream as BatchStream

__all__ = ["BatchStream"]
