"""Everything about raw signal and models: reading it, calling it, synthesising it and training on it."""

import os

# Stops ONNX Runtime from sending usage data to Microsoft. It must be set before that library is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# torch's ONNX exporter warns about every packed sequence, from C++, where Python's warning filters do not
# reach. This must be set before torch is imported.
os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
