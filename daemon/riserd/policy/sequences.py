"""Keeps each target's sequences in the state folder, under their digest, which is all that a policy holds."""

import os
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from riser_models.bundle import Bundle
from riser_models.errors import InputError
from riser_models.io.outputs import whole_file
from riser_models.reference.target_files import require_target_size
from riser_models.sequences import SequenceSet
from riserd.policy.matching import load_matcher

if TYPE_CHECKING:  # It loads numba, which targets of classes alone can do without.
    from riser_models.inference.matching.index import TargetIndex

FOLDER = "sequences"


def stored_sequences(state_dir: Path, digests: Iterable[str]) -> SequenceSet:
    """The union of the sets with these digests."""
    paths = [state_dir / FOLDER / digest for digest in digests]
    try:
        return SequenceSet(each for path in paths for each in SequenceSet.from_bytes(path.read_bytes()))
    except OSError as error:
        raise InputError(f"cannot read the target's sequences, {error.filename}: {error.strerror}") from error


class SequenceStore:
    """Any thread may use it."""

    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir
        self._indexing = threading.Lock()  # Large indexes are built one at a time, to bound memory.
        self._indexes: WeakValueDictionary[object, TargetIndex] = WeakValueDictionary()

    def has(self, digest: str) -> bool:
        return (self.state_dir / FOLDER / digest).is_file()

    def save(self, sequences: SequenceSet) -> str:
        """Returns the digest once the file is on disk."""
        with whole_file(self.state_dir / FOLDER / sequences.digest) as staged, staged.open("wb") as file:
            file.write(sequences.to_bytes())
            file.flush()
            os.fsync(file.fileno())
        return sequences.digest

    def save_classes_of(self, bundle: Bundle) -> dict[str, str]:
        """The digest of each class of a bundle of sequences. Call `load_matcher` first."""
        from riser_models.inference.architectures.sequences import load_sequences

        return dict(zip(bundle.manifest.classes, map(self.save, load_sequences(bundle.folder)), strict=False))

    def index(self, digests: Iterable[str], others: str = "") -> "TargetIndex":
        """An index that is still in use is shared, so its rule can be changed even if its files are gone."""
        key = frozenset(digests), others
        if index := self._indexes.get(key):
            return index
        load_matcher(self.state_dir)
        from riser_models.inference.matching.index import TargetIndex

        with self._indexing:
            target = stored_sequences(self.state_dir, key[0])
            require_target_size(target.total_bases, "the target")
            index = TargetIndex(target, stored_sequences(self.state_dir, filter(None, [others])))
            return self._indexes.setdefault(key, index)
