# TRANSITIONAL file: an old import path, kept until its users have moved.
from typing import Any

from riser_models.inference.step import Model


def open_for_whole_reads(bundle: Any, slot_count: int) -> Model:
    model: Model = bundle.open_model(slot_count)
    model.take_whole_reads()
    return model


__all__ = ["open_for_whole_reads"]
