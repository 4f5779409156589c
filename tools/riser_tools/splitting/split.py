"""One split, from the inputs to the folder of outputs."""

import itertools
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

from riser_models.errors import InputError
from riser_models.io import folders
from riser_models.io.outputs import is_stream, require_free
from riser_models.io.progress import progress_bar
from riser_models.io.repeats import SeenKeys
from riser_models.io.skipping import InputNotes, warn_of_repeats
from riser_models.io.tables import table_text
from riser_models.labelling.sample_sheets import SampleSheet
from riser_tools.batch.resuming import PartialOutput, durable_file, fingerprint_of, resumable
from riser_tools.splitting.call_tables import Table, open_tables
from riser_tools.splitting.columns import Column, column_names, read_column, read_saved_columns, write_columns
from riser_tools.splitting.names import COUNTS_FILE, EJECTED
from riser_tools.splitting.routing import Router
from riser_tools.splitting.splitter import Splitter, split_in_order

CHECKPOINT_SECONDS = 5.0
FORMATS = {"FASTQ": folders.FASTQ, "BAM": folders.ALIGNMENTS, "POD5": folders.POD5}
# The hashes of the records written so far, so that a resumed run finds repeats. No label starts with a dot.
KEYS_FILE = ".keys"
REPEATS = "repeats"
SPLIT_READS_HINT = (
    "A basecaller gives the pieces of a split read new ids; add its sequencing summary, "
    "with parent_read_id, to --calls, and they follow their parents."
)


def split_reads(
    inputs: Sequence[Path],
    tables: Sequence[Path],
    output: Path,
    by: Sequence[str] = (),
    sheet: Path | None = None,
    threads: int = 1,
    mix_ejected: bool = False,
) -> dict[str, int]:
    """Returns the number of records in each file written, by its path within `output`."""
    require_free(output)
    kind, paths = _find_inputs(inputs)
    samples, by = SampleSheet(sheet) if sheet else None, [name.casefold() for name in by]
    with _pipes_saved(tables) as files:
        calls = open_tables(files, by)
        columns = column_names(calls, by, bool(sheet), mix_ejected)
        sources = [*paths, *(table.path for table in calls)]
        fingerprint = fingerprint_of((version("riserd"), columns, samples and samples.rows), sources)
        with resumable(output, lambda _: fingerprint, CHECKPOINT_SECONDS) as partial:
            router = Router(_load_columns(calls, columns, threads, partial), samples)
            splitter = _splitter(kind, paths, router, partial.path_of)
            records = _split_the_rest(splitter, router, partial, threads)
            if all(map(router.is_unlisted, records)):
                partial.discard()
                listed = ", ".join(map(str, tables))
                fault = f"none of the {sum(records.values()):,} records is in {listed}"
                raise InputError(f"{', '.join(map(str, inputs))}: {fault if records else 'no records'}")
            names = _finish_files(records, splitter, router, partial)
            require_free(output)
            partial.files.replace(output.resolve())
    _explain(records, router, kind != "POD5" and not any(table.has_parents for table in calls), output)
    return {names[number]: count for number, count in records.items()}


@contextmanager
def _pipes_saved(tables: Sequence[Path]) -> Iterator[list[Path]]:
    """A table is read more than once, which a pipe does not allow."""
    with tempfile.TemporaryDirectory() as scratch:
        files = [
            Path(scratch, f"pipe-{at + 1}") if is_stream(path) else path for at, path in enumerate(tables)
        ]
        for path, copy in zip(tables, files, strict=True):
            if copy != path:
                with path.open("rb") as pipe, copy.open("wb") as file:
                    shutil.copyfileobj(pipe, file)
        yield files


def _load_columns(
    tables: Sequence[Table], names: Sequence[str], processes: int, partial: PartialOutput
) -> list[Column]:
    """Large tables are slow to read, so the result is saved with the first checkpoint, for a resumed run."""
    saved = partial.folder / "columns.npy"
    if saved.exists():
        return read_saved_columns(names, saved)
    columns = [read_column(tables, name, processes) for name in names]

    def save_once() -> None:
        if not saved.exists():
            with durable_file(saved) as file:
                write_columns(columns, file)

    partial.after_checkpoint = save_once
    return columns


def _split_the_rest(
    splitter: Splitter, router: Router, partial: PartialOutput, threads: int
) -> dict[int, int]:
    """Do the tasks that no checkpoint covers. Returns the number of records in each output."""
    seen = SeenKeys()
    if done := partial.progress.counts.total():
        print(f"Resuming: {done:,} records are done already.", file=sys.stderr)
        seen.add(np.fromfile(partial.path_of(KEYS_FILE), np.uint64))
    pending = splitter.tasks()
    for _ in itertools.islice(pending, partial.progress.tasks_done):
        pass  # Finished tasks are skipped in this thread, where Ctrl-C can cut it short.
    name_of = cache(lambda number: router.stem_of(number) + splitter.suffix)
    with (
        progress_bar("Records", None) as advance,
        closing(split_in_order(splitter, pending, threads)) as outcomes,
    ):
        advance(done)
        for task, records, keys, faults in outcomes:
            if not (is_new := seen.add(keys)).all():
                records = splitter.split(task, is_new).records
            partial.note(InputNotes(dict.fromkeys(faults, "read")))
            contents = {KEYS_FILE: keys[is_new].tobytes()}
            for number, (_, content) in records.items():
                is_started = name_of(number) in partial.progress.file_sizes
                contents[name_of(number)] = content if is_started else splitter.header_of(number) + content
            counts = {str(number): each.number for number, each in records.items()}
            partial.add(contents, counts | {REPEATS: int(np.count_nonzero(~is_new))})
            advance(sum(counts.values()))
    totals = dict(partial.progress.counts)
    warn_of_repeats(totals.pop(REPEATS, 0), "record")
    return dict(sorted((int(number), count) for number, count in totals.items()))


def _finish_files(
    records: Mapping[int, int], splitter: Splitter, router: Router, partial: PartialOutput
) -> dict[int, str]:
    """Append each file's footer, and write the table of counts. Returns each output's file name."""
    names = {number: router.stem_of(number) + splitter.suffix for number in records}
    for name in names.values():
        with partial.path_of(name).open("ab") as file:
            file.write(splitter.footer)
    rows: list[tuple[object, ...]] = [(*router.split_by, "file", "records", EJECTED)]
    rows += [
        (*router.labels_of(number), names[number], count, "yes" if router.is_ejected(number) else "no")
        for number, count in records.items()
    ]
    table = table_text(rows if router.sets_ejected_apart else (row[:-1] for row in rows))
    partial.path_of(COUNTS_FILE).write_text(table, "utf-8")
    partial.path_of(KEYS_FILE).unlink()
    return names


def _explain(records: Mapping[int, int], router: Router, may_lack_parents: bool, output: Path) -> None:
    if router.never_called:
        print(f"No read was called as {', '.join(router.never_called)}.", file=sys.stderr)
    if ejected := sum(count for number, count in records.items() if router.is_ejected(number)):
        share = f"{ejected:,} records ({ejected / sum(records.values()):.0%})"
        print(f"{share} are of ejected reads, and lie apart in {output / EJECTED}.", file=sys.stderr)
    unlisted = sum(count for number, count in records.items() if router.is_unlisted(number))
    if unlisted and may_lack_parents:
        print(f"{unlisted:,} records are unlisted. {SPLIT_READS_HINT}", file=sys.stderr)


def _splitter(kind: str, paths: Sequence[Path], router: Router, path_of: Callable[[str], Path]) -> Splitter:
    """Only the library of the format in use is imported, since that is much of a short split's time."""
    if kind == "POD5":
        from riser_tools.splitting.pod5_repacking import Pod5Splitter

        return Pod5Splitter(paths, router, path_of)
    if kind == "BAM":
        from riser_tools.splitting.bam import BamSplitter

        return BamSplitter(paths, router)
    from riser_tools.splitting.fastq import FastqSplitter

    return FastqSplitter(paths, router)


def _find_inputs(inputs: Sequence[Path]) -> tuple[str, list[Path]]:
    paths = folders.find_files(inputs, sum(FORMATS.values(), ()), "FASTQ, BAM, SAM, CRAM or POD5")
    kinds = {kind: path for path in paths for kind in FORMATS if folders.has_suffix(path, FORMATS[kind])}
    if len(kinds) > 1:
        examples = " and ".join(f"{kind} ({path})" for kind, path in kinds.items())
        raise InputError(f"the input mixes {examples}; split one format at a time")
    return next(iter(kinds)), paths
