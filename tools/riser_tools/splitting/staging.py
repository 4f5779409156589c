"""Outputs that grow in a hidden folder, with a checkpoint from which an interrupted split carries on."""

import fcntl
import json
import os
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from riser_models.errors import InputError
from riser_models.io.outputs import require_free, whole_file
from riser_tools.splitting.calls import Router, write_columns
from riser_tools.splitting.dealing import Dealer, Share

CHECKPOINT_SECONDS = 5.0


class Progress(NamedTuple):
    pieces_done: int
    records: dict[int, int]  # By output.
    sizes: dict[str, int]  # By file.


class Staging:
    def __init__(self, folder: Path, fingerprint: str, router: Router) -> None:
        self.files = folder / "files"
        self._checkpoint = folder / f"{fingerprint}.json"
        self._calls = kept_calls(folder, fingerprint)
        self._router = router
        self._names: dict[int, str] = {}  # Of the files, by output.
        self._saved_at = time.monotonic()
        if self._checkpoint.exists():
            pieces_done, records, sizes = json.loads(self._checkpoint.read_bytes())
            self.progress = Progress(pieces_done, {int(key): records[key] for key in records}, sizes)
        else:
            self.progress = Progress(0, {}, {})
        for stale in {*folder.glob("*.json"), *folder.glob("*.npy")} - {self._checkpoint, self._calls}:
            stale.unlink()
        self._go_back_to_checkpoint()

    def path_of(self, output: int, suffix: str) -> Path:
        path = self.files / f"{self._router.stem_of(output)}{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def add(self, shares: Mapping[int, Share], dealer: Dealer) -> None:
        """`progress` is replaced in one step, so an interruption never finds it half changed."""
        records, sizes = dict(self.progress.records), dict(self.progress.sizes)
        for output, share in shares.items():
            if output not in self._names:
                self._names[output] = str(self.path_of(output, dealer.suffix).relative_to(self.files))
            with (self.files / self._names[output]).open("ab") as file:
                file.writelines((b"" if output in records else dealer.prologue, share.appended))
                sizes[self._names[output]] = file.tell()
            records[output] = records.get(output, 0) + share.records
        self.progress = Progress(pieces_done=self.progress.pieces_done + 1, records=records, sizes=sizes)
        if time.monotonic() - self._saved_at > CHECKPOINT_SECONDS:
            self.save()

    def save(self) -> None:
        for name in self.progress.sizes:
            with (self.files / name).open("ab") as file:
                os.fsync(file.fileno())  # A power cut must not leave less than the checkpoint promises.
        with _durable(self._checkpoint) as checkpoint:
            checkpoint.write(json.dumps(self.progress).encode())
        if not self._calls.exists():
            with _durable(self._calls) as calls:
                write_columns(self._router.columns, calls)
        self._saved_at = time.monotonic()

    def _go_back_to_checkpoint(self) -> None:
        sizes = {self.files / name: size for name, size in self.progress.sizes.items()}
        if not all(path.exists() and path.stat().st_size >= size for path, size in sizes.items()):
            self._checkpoint.unlink()
            self.progress, sizes = Progress(0, {}, {}), {}
        if not sizes:
            shutil.rmtree(self.files, ignore_errors=True)
        for path in [path for path in self.files.rglob("*") if path.is_file()]:
            if path in sizes:
                os.truncate(path, sizes[path])
            else:
                path.unlink()


def resume_folder(output: Path) -> Path:
    output = output.resolve()
    return output.with_name(f".{output.name}.resume")


def kept_calls(folder: Path, fingerprint: str) -> Path:
    """The tables as loaded, which an interrupted split leaves so that it need not read them again."""
    return folder / f"{fingerprint}.npy"


@contextmanager
def _durable(path: Path) -> Iterator[BinaryIO]:
    with whole_file(path) as staged, staged.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def staged_outputs(output: Path, fingerprint: str, router: Router) -> Iterator[Staging]:
    """The files become `output` if the block succeeds. Otherwise they wait, unless the input is bad."""
    output = output.resolve()
    folder = resume_folder(output)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another riser split is writing {output}") from None
        staging = Staging(folder, fingerprint, router)
        try:
            yield staging
        except InputError:
            shutil.rmtree(folder)
            raise
        except KeyboardInterrupt:
            staging.save()
            print(f"Interrupted. The same command carries on from {folder}.", file=sys.stderr)
            raise
        require_free(output)
        staging.files.replace(output)
        shutil.rmtree(folder)
