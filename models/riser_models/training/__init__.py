"""Trains our own models and writes them as bundles. Needs the `train` extra."""

import os

# The ONNX exporter warns about every packed sequence. It does so from C++, so Python's warning filters cannot
# silence it.
os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
