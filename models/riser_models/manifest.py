# TRANSITIONAL file: an old import path, kept until its users have moved.
from riser_models.inference.manifest import FORMAT_VERSION as FORMAT_VERSION
from riser_models.inference.manifest import OTHER as OTHER
from riser_models.inference.manifest import PRESETS as PRESETS
from riser_models.inference.manifest import Calibration as Calibration
from riser_models.inference.manifest import Manifest as Manifest
from riser_models.inference.manifest import OperatingPoint as OperatingPoint
from riser_models.inference.manifest import Preset as Preset
from riser_models.inference.manifest import Signal as Signal
from riser_models.inference.manifest import Stored as Stored
from riser_models.inference.manifest import Validation as Validation

__all__ = [
    "FORMAT_VERSION",
    "OTHER",
    "PRESETS",
    "Calibration",
    "Manifest",
    "OperatingPoint",
    "Preset",
    "Signal",
    "Stored",
    "Validation",
]
