"""Opens ONNX graphs, on CUDA where that works and otherwise on the CPU."""

import ctypes
from dataclasses import dataclass
from pathlib import Path

import onnxruntime

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"


@dataclass(frozen=True)
class Runtime:
    """The device that runs ONNX graphs. `reason` tells users why it was chosen."""

    device: str = "cpu"
    reason: str = "the CPU was asked for"
    threads: int = 1

    @property
    def holds_state(self) -> bool:
        """Whether recurrent state should stay with ONNX Runtime between steps, rather than in numpy."""
        return self.device != "cpu"

    def open(self, graph: Path | bytes) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.log_severity_level = 4  # Failures reach the caller as exceptions.
        options.enable_mem_pattern = False  # Memory is planned by input shape, and ours rarely repeat.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if self.device == "cpu":
            return onnxruntime.InferenceSession(graph, options, [CPU_PROVIDER])
        onnxruntime.preload_dlls()
        # With TF32's lower precision, a GPU and a CPU could call the same read differently.
        session = onnxruntime.InferenceSession(graph, options, [(CUDA_PROVIDER, {"use_tf32": 0})])
        if CUDA_PROVIDER not in session.get_providers():
            raise RuntimeError("the CUDA libraries did not load (they come with the 'cuda' extra)")
        return session


def cuda_obstacle() -> str | None:
    """Why CUDA cannot work on this machine, or None if it is worth trying."""
    if CUDA_PROVIDER not in onnxruntime.get_available_providers():
        return "this build of ONNX Runtime has no CUDA provider"
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "no NVIDIA driver was found"
    return None
