"""Records which reads shaped a model's weights or thresholds, so that they never count as evidence for it.

Only a short hash of each read's id is stored.
"""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from riser_models.arrays import Bools
from riser_models.labelling.holdout import hashed

SEEN_READS_FILE = "seen_reads.npz"


def record_seen_reads(folder: Path, read_ids: Iterable[str], parent: Path | None = None) -> None:
    """Write the list into a bundle's folder. It includes that of `parent`, the bundle it was trained from."""
    inherited = _stored(parent) if parent else _hashes([])
    np.savez_compressed(folder / SEEN_READS_FILE, hashes=np.union1d(_hashes(read_ids), inherited))


def were_seen(folder: Path, read_ids: Iterable[str]) -> Bools:
    return np.isin(_hashes(read_ids), _stored(folder))


def _hashes(read_ids: Iterable[str]) -> np.ndarray:
    return np.frombuffer(b"".join(hashed(read_id)[:8] for read_id in read_ids), "<u8")


def _stored(folder: Path) -> np.ndarray:
    if not (folder / SEEN_READS_FILE).exists():
        return _hashes([])
    with np.load(folder / SEEN_READS_FILE) as stored:
        return np.asarray(stored["hashes"])
