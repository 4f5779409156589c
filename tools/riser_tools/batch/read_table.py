"""Keeps each finished unit's result beside the output, so that an interrupted command can carry on."""

import hashlib
import os
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from importlib.metadata import version
from pathlib import Path

from riser_models.errors import InputError
from riser_models.io.outputs import require_replaceable, whole_file
from riser_models.io.progress import progress_bar
from riser_models.io.tables import table_text
from riser_tools.batch.units import Unit, map_units


def write_read_table(
    job: Callable[[Unit], bytes],
    settings: object,
    units: Sequence[Unit],
    processes: int,
    output: Path,
    header: Sequence[str],
    counted: Sequence[str],
) -> None:
    """Write the rows that `job` makes of each unit. Returns how many inner cells hold each `counted` word."""
    require_replaceable(output, table_text([header]).encode())
    counts = Counter(dict.fromkeys(counted, 0))
    with (
        _resumable_results(job, repr((version("riserd"), settings)), units, processes, output) as results,
        whole_file(output) as staged,
        staged.open("wb") as file,
    ):
        file.write(table_text([header]).encode())
        for rows in results:
            file.write(rows)
            counts.update({word: rows.count(f"\t{word}\t".encode()) for word in counted})
    shares = ", ".join(f"{count:,} {word}" for word, count in counts.items())
    print(f"{counts.total():,} reads: {shares}", file=sys.stderr)


@contextmanager
def _resumable_results(
    job: Callable[[Unit], bytes], settings: str, units: Sequence[Unit], processes: int, output: Path
) -> Iterator[Iterator[bytes]]:
    """Run `job` on the units that an earlier run did not finish, then give every result, in order.

    `settings` must tell apart any two jobs whose results could differ. What was kept goes once the block
    has succeeded, or if the input is at fault.
    """
    if output.exists() and not output.is_file():  # Nothing can be kept beside a pipe.
        with closing(map_units(job, units, processes)) as results:
            yield results
        return
    output = output.resolve()
    folder = output.with_name(f".{output.name}.resume")
    pieces = {unit: folder / _fingerprint(unit, settings) for unit in units}
    pending = [unit for unit in units if not pieces[unit].exists()]
    total = sum(unit.read_count for unit in units)
    done = total - sum(unit.read_count for unit in pending)
    if done:
        print(f"Resuming: {done:,} of {total:,} reads are done already.", file=sys.stderr)
    try:
        with progress_bar("Reads", total) as advance, closing(map_units(job, pending, processes)) as results:
            advance(done)
            for unit, result in zip(pending, results, strict=True):
                _keep(result, pieces[unit])
                advance(unit.read_count)
        yield (piece.read_bytes() for piece in pieces.values())
    except InputError:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    except KeyboardInterrupt:
        if folder.exists():
            print(f"Interrupted. The same command carries on from {folder}.", file=sys.stderr)
        raise
    shutil.rmtree(folder, ignore_errors=True)


def _fingerprint(unit: Unit, settings: str) -> str:
    files = [(part.path.resolve(), part.path.stat()) for part in unit.parts]
    versions = [(path, status.st_size, status.st_mtime_ns) for path, status in files]
    return hashlib.sha256(repr((settings, unit, versions)).encode()).hexdigest()


def _keep(result: bytes, piece: Path) -> None:
    with whole_file(piece) as staged, staged.open("wb") as file:
        file.write(result)
        file.flush()
        os.fsync(file.fileno())  # A power cut must not leave a piece that looks finished.
