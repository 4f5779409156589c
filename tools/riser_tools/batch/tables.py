"""Writes a table with a row for each read of some signal files, for `riser classify` and `riser demux`."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from riser_models.errors import InputError
from riser_models.io.outputs import is_stream, require_replaceable, whole_file
from riser_models.io.progress import progress_bar
from riser_models.io.skipping import skipping
from riser_models.io.tables import table_text
from riser_tools.batch.resuming import fingerprint_of, resumable
from riser_tools.batch.units import ALL_SKIPPED, Unit, map_units

CHECKPOINT_SECONDS = 0.25


def write_read_table(
    job: Callable[[Unit], bytes],
    settings: object,
    units: Sequence[Unit],
    processes: int,
    output: Path,
    columns: Sequence[str],
    calls: Sequence[str],
) -> None:
    """Write the rows that `job` makes of each unit, and print how many reads got each of the `calls`.

    Interrupted work is resumed only if the `repr` of `settings` is the same.
    """
    header, counts = table_text([columns]).encode(), Counter[str]()
    require_replaceable(output, header)

    def count_calls(rows: bytes) -> dict[str, int]:
        return {call: rows.count(f"\t{call}\t".encode()) for call in calls}

    if is_stream(output):  # Nothing can be kept beside a pipe, so it cannot resume.
        with output.open("wb") as stream, closing(map_units(job, units, processes)) as results:
            stream.write(header)
            for rows in results:
                stream.write(rows)
                counts.update(count_calls(rows))
    else:
        # Fingerprint N covers only the first N units, so finished work still counts if later files change.
        fingerprints = {0: fingerprint_of((version("riserd"), settings), ())}
        for done, unit in enumerate(units):
            fingerprints[done + 1] = fingerprint_of((fingerprints[done], unit), unit.paths)
        with resumable(output, lambda done: fingerprints.get(done, ""), CHECKPOINT_SECONDS) as partial:
            pending, total = units[partial.progress.tasks_done :], sum(unit.read_count for unit in units)
            if done := total - sum(unit.read_count for unit in pending):
                print(f"Resuming: {done:,} of {total:,} reads are done already.", file=sys.stderr)
            with (
                progress_bar("Reads", total) as advance,
                closing(map_units(job, pending, processes)) as results,
            ):
                advance(done)
                for unit in pending:
                    with skipping() as notes:
                        rows = next(results)
                    partial.note(notes)
                    partial.add({"table": rows}, count_calls(rows), header)
                    advance(unit.read_count)
            if not partial.progress.counts.total():
                partial.discard()
                raise InputError(ALL_SKIPPED)
            with whole_file(output) as staged:
                partial.path_of("table").replace(staged)
        counts = partial.progress.counts
    summary = ", ".join(f"{counts[call]:,} {call}" for call in calls)
    print(f"{counts.total():,} reads: {summary}", file=sys.stderr)
