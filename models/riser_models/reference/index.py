"""Opens a reference through a cache of its index."""

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from isal import isal_zlib

from riser_models.errors import InputError
from riser_models.io.folders import FASTA, GENE_MODELS, find_files
from riser_models.reference import indexing
from riser_models.reference.catalogue import Reference
from riser_models.reference.store import FORMAT_VERSION, Store

MANIFEST = "manifest.json"


def open_reference(
    sources: Sequence[Path], cache_dir: Path | None = None, *, in_subprocess: bool = False
) -> Reference:
    """Open transcript FASTA files, or a genome with its GTF or GFF3, in any order, or folders of them.

    They are indexed unless the cache has an undamaged, up-to-date index. That may take minutes and gigabytes,
    which `in_subprocess` keeps out of this process. Other processes that want the same index wait. The cache
    is by default in the user's own cache folder.
    """
    if not sources:
        raise InputError("a reference needs at least one FASTA file")
    cache_dir = (
        cache_dir or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "riserd/references"
    )
    paths = reference_files(sources)
    stamps = [_stamp(path) for path in paths]
    name = f"v{FORMAT_VERSION}-{hashlib.sha256(json.dumps(list(map(str, paths))).encode()).hexdigest()[:16]}"
    folder = cache_dir / name
    try:
        cache_dir.mkdir(parents=True, exist_ok=True)
        with (cache_dir / f"{name}.lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _is_up_to_date(folder, stamps):
                _rebuild(folder, paths, stamps, lock if in_subprocess else None)
            return Reference(Store(folder), " + ".join(path.name for path in sources))
    except OSError as error:
        raise InputError(f"cannot keep the reference's index in {cache_dir}: {error.strerror}") from error


def reference_files(sources: Sequence[Path]) -> list[Path]:
    """The files named, and those under the folders named."""
    folders = [path for path in sources if path.is_dir()]
    found = find_files(folders, GENE_MODELS + FASTA, "FASTA, GTF or GFF3")
    return sorted({path.resolve() for path in (*sources, *found) if path not in folders})


def _stamp(path: Path) -> str:
    """A text that changes whenever the file does."""
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if not path.is_file():
        raise InputError(f"{path} is not a file; name the reference's FASTA and GTF files")
    # The ctime reveals a replaced file that kept the old mtime.
    return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _manifest(folder: Path, stamps: list[str]) -> bytes:
    checksums = {}
    for path in sorted(set(folder.iterdir()) - {folder / MANIFEST}):
        with path.open("rb") as file:
            checksums[path.name] = 0
            while block := file.read(1 << 20):
                checksums[path.name] = isal_zlib.crc32(block, checksums[path.name])
    return json.dumps({"version": FORMAT_VERSION, "sources": stamps, "crc32": checksums}, indent=1).encode()


def _is_up_to_date(folder: Path, stamps: list[str]) -> bool:
    try:
        return (folder / MANIFEST).read_bytes() == _manifest(folder, stamps)
    except OSError:
        return False


def _rebuild(folder: Path, paths: list[Path], stamps: list[str], lock_for_child: IO[bytes] | None) -> None:
    # The name is fixed, so that what a killed process left is removed by the next.
    staging = folder.with_suffix(".partial")
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        if lock_for_child:
            _index_in_subprocess(staging, paths, lock_for_child)
        else:
            indexing.write_index(staging, paths)
        (staging / MANIFEST).write_bytes(_manifest(staging, stamps))
        shutil.rmtree(folder, ignore_errors=True)
        staging.rename(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _index_in_subprocess(folder: Path, paths: list[Path], lock: IO[bytes]) -> None:
    """The child inherits the lock, so the lock is held while it writes, even if this process is killed."""
    child = subprocess.run(
        [sys.executable, "-P", "-m", indexing.__name__, folder, *paths],
        pass_fds=[lock.fileno()],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if child.returncode < 0:
        raise InputError(
            f"indexing {paths[0]} was ended by signal {-child.returncode}; memory may have run out"
        )
    if child.returncode:
        raise InputError(child.stderr.strip().rpartition("\n")[2])
