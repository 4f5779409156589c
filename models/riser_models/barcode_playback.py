# TRANSITIONAL file: an old import path, kept until its users have moved.
from riser_models.playback import BarcodeCalls, BarcodePlayer

__all__ = ["BarcodeCalls", "BarcodePlayer"]
