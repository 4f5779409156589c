"""Names for the array types that cross module boundaries."""

import numpy as np
from numpy.typing import NDArray

Adc = NDArray[np.int16]  # Raw signal, as the sequencer's analogue-to-digital converter gives it.
Bools = NDArray[np.bool_]
Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
