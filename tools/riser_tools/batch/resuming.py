"""Output files that grow in a hidden folder, with a checkpoint from which an interrupted command resumes."""

import fcntl
import hashlib
import json
import os
import shutil
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import BinaryIO, NamedTuple

from riser_models.errors import InputError
from riser_models.io.outputs import is_disk_full, whole_file
from riser_models.io.skipping import InputNotes, pass_on

# Given a number N, it returns a digest that changes whenever the results of the first N tasks could.
Fingerprint = Callable[[int], str]


class Progress(NamedTuple):
    tasks_done: int
    counts: Counter[str]  # Whatever the command totals for its summary.
    file_sizes: dict[str, int]


class PartialOutput:
    """The files under `files`, to which each task of a job appends. Opening rolls back to the checkpoint."""

    def __init__(self, folder: Path, fingerprint: Fingerprint, checkpoint_seconds: float) -> None:
        self.folder, self.files = folder, folder / "files"
        self.after_checkpoint: Callable[[], None] = lambda: None
        self._checkpoint, self._fingerprint = folder / "checkpoint.json", fingerprint
        self._checkpoint_seconds, self._saved_at = checkpoint_seconds, time.monotonic()
        self._notes = InputNotes()  # What finished tasks skipped, which a resumed run must still report.
        if not self._roll_back():
            shutil.rmtree(folder, ignore_errors=True)
            self.files.mkdir(parents=True)
            self.progress = Progress(0, Counter(), {})

    def path_of(self, name: str) -> Path:
        path = self.files / name
        if "/" in name:
            path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def add(self, contents: Mapping[str, bytes], counts: Mapping[str, int], header: bytes = b"") -> None:
        """Finish the next task: append to each named file, after `header` if the file is new."""
        sizes = dict(self.progress.file_sizes)
        for name, content in contents.items():
            with self.path_of(name).open("ab") as file:
                file.writelines((b"" if name in sizes else header, content))
                sizes[name] = file.tell()
        # Replaced in one step, so that an interruption never finds it half changed.
        self.progress = Progress(self.progress.tasks_done + 1, self.progress.counts + Counter(counts), sizes)
        if time.monotonic() - self._saved_at > self._checkpoint_seconds:
            self.save_checkpoint()

    def discard(self) -> None:
        """Forget the progress, so that the InputError which follows removes the folder instead of saving."""
        self.progress = Progress(0, Counter(), {})

    def note(self, notes: InputNotes) -> None:
        """Report what the next task skipped, now and after any resumption."""
        self._notes.update(notes)
        pass_on(notes)

    def save_checkpoint(self) -> None:
        for name in self.progress.file_sizes:
            with (self.files / name).open("ab") as file:
                os.fsync(file.fileno())  # A power cut must not leave less than the checkpoint promises.
        with durable_file(self._checkpoint) as checkpoint:
            state = [self._fingerprint(self.progress.tasks_done), *self.progress, asdict(self._notes)]
            checkpoint.write(json.dumps(state).encode())
        self.after_checkpoint()
        self._saved_at = time.monotonic()

    def _roll_back(self) -> bool:
        """False if there is no checkpoint, if it is of other work, or if its files are no longer whole."""
        if not self._checkpoint.exists():
            return False
        fingerprint, tasks_done, counts, file_sizes, notes = json.loads(self._checkpoint.read_bytes())
        sizes = {self.files / name: size for name, size in file_sizes.items()}
        whole = all(path.exists() and path.stat().st_size >= size for path, size in sizes.items())
        if not whole or fingerprint != self._fingerprint(tasks_done):
            return False
        for path in [path for path in self.files.rglob("*") if path.is_file()]:
            if path in sizes:
                os.truncate(path, sizes[path])
            else:
                path.unlink()
        self.progress = Progress(tasks_done, Counter(counts), file_sizes)
        self._notes = InputNotes(**notes)
        pass_on(self._notes)
        return True


@contextmanager
def resumable(output: Path, fingerprint: Fingerprint, checkpoint_seconds: float) -> Iterator[PartialOutput]:
    """Work towards `output`, kept in `.NAME.resume` beside it. The block moves the finished files into place.

    The folder is removed if the block succeeds, or if the input is refused before any work is finished.
    """
    output = output.resolve()
    folder = output.with_name(f".{output.name}.resume")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another riser command is writing {output}") from None
        except OSError:
            pass  # Some network file systems have no locks.
        partial = PartialOutput(folder / "work", fingerprint, checkpoint_seconds)
        try:
            yield partial
        except InputError:
            if partial.progress.tasks_done:
                partial.save_checkpoint()
            else:
                shutil.rmtree(folder, ignore_errors=True)
            raise
        except OSError as error:
            if not is_disk_full(error):
                raise
            advice = "free some space, and the same command carries on"
            raise InputError(f"cannot write {output}: {error.strerror}; {advice}") from error
        except KeyboardInterrupt:
            partial.save_checkpoint()
            print(f"Interrupted. The same command carries on from {folder}.", file=sys.stderr)
            raise
    shutil.rmtree(folder, ignore_errors=True)


def fingerprint_of(settings: object, inputs: Iterable[Path]) -> str:
    """Changes with the `repr` of the settings, and when an input file is modified."""
    files = [(path.resolve(), path.stat().st_size, path.stat().st_mtime_ns) for path in inputs]
    return hashlib.sha256(repr((settings, files)).encode()).hexdigest()


@contextmanager
def durable_file(path: Path) -> Iterator[BinaryIO]:
    """A file that is whole or absent, even after a power cut."""
    with whole_file(path) as staged, staged.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
