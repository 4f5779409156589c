# TRANSITIONAL file: an old import path, kept until its users have moved.
from riser_models.inference.frames import Framer as Framer
from riser_models.inference.frames import Frames as Frames

__all__ = ["Framer", "Frames"]
