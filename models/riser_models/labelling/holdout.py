"""Assigns reads to training, calibration or testing by their ids alone, so that every command agrees."""

import hashlib
from typing import Literal

Part = Literal["train", "calibration", "test"]
_PARTS: tuple[Part, ...] = ("train", "train", "calibration", "test", "test")


def hashed(read_id: str) -> bytes:
    """A sort key that puts reads in a random but repeatable order."""
    return hashlib.sha256(read_id.encode()).digest()


def part_of(read_id: str) -> Part:
    """The split of the public reads behind the shipped models: 40% train, 20% calibration, 40% test."""
    return _PARTS[hashed(read_id)[0] * len(_PARTS) // 256]
