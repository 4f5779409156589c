"""What the CUDA path is made of, as far as a CPU can run it."""

import numpy as np
import onnx
import onnxruntime
import pytest

from riser_models.bundle import SHIPPED_BUNDLES, load_bundle, shipped_names
from riser_models.bundle.known_answer import KnownAnswer
from riser_models.errors import InputError
from riser_models.inference.architectures.device_states import DeviceStates, with_state_table
from riser_models.inference.runtime import Runtime
from tests.cuda_operators import unsupported_operators

STREAMING = ("human-rna002", "human-rna004")


class Resident(Runtime):
    """Binds the state as on a GPU, but in the CPU's memory."""

    holds_state = True


class Unfused(Runtime):
    """Runs 8-bit layers in floating point, as the CUDA provider does, and so rounds differently."""

    def open(self, graph):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


@pytest.mark.parametrize("name", shipped_names())
def test_state_kept_by_the_runtime_gives_the_very_same_evidence(name):
    bundle = load_bundle(name)
    known = KnownAnswer.load(bundle.folder)
    expected, found = (
        known.replay_in_chunks(bundle.open_model(5, runtime)) for runtime in (Runtime(), Resident())
    )
    assert len(expected)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("name", shipped_names())
def test_a_device_that_only_rounds_differently_is_accepted(name):
    load_bundle(name).require_same_as_cpu(Unfused())


@pytest.mark.parametrize("name", STREAMING)
@pytest.mark.parametrize("fault", ["forgets between steps", "never resets"])
def test_a_device_that_mishandles_state_is_refused(name, fault, monkeypatch):
    advance = DeviceStates.advance

    def forgetful(states, slots, inputs):
        states.reset(slots)
        return advance(states, slots, inputs)

    if fault == "never resets":
        monkeypatch.setattr(DeviceStates, "reset", lambda *_: None)
    else:
        monkeypatch.setattr(DeviceStates, "advance", forgetful)
    with pytest.raises(InputError, match="mishandles state"):
        load_bundle(name).require_same_as_cpu(Resident())


@pytest.mark.parametrize("path", sorted(SHIPPED_BUNDLES.glob("*/*.onnx")), ids=lambda path: path.stem)
def test_shipped_graphs_use_only_operators_that_cuda_has(path):
    model = onnx.load(path) if path.stem == "namer" else with_state_table(path)
    assert not unsupported_operators(model)
