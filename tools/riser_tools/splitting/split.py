"""One split, from the inputs to the folder of outputs."""

import itertools
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache
from importlib.metadata import version
from pathlib import Path

from riser_models.errors import InputError
from riser_models.io.folders import find_files
from riser_models.io.outputs import require_free
from riser_models.io.progress import progress_bar
from riser_models.io.tables import table_text
from riser_tools.batch.resuming import PartialOutput, durable_file, fingerprint_of, resumable
from riser_tools.splitting import routing
from riser_tools.splitting.names import COUNTS_FILE, SampleSheet
from riser_tools.splitting.routing import Column, Router
from riser_tools.splitting.splitter import Splitter, split_in_order

CHECKPOINT_SECONDS = 5.0
FORMATS = {"FASTQ": (".fastq", ".fq", ".fastq.gz", ".fq.gz"), "BAM": (".bam",), "POD5": (".pod5",)}


def split_reads(
    inputs: Sequence[Path],
    tables: Sequence[Path],
    output: Path,
    by: Sequence[str] = (),
    sheet: Path | None = None,
    threads: int = 1,
) -> dict[str, int]:
    """Returns the number of records in each file written, by its path within `output`."""
    require_free(output)
    kind, paths = _find_inputs(inputs)
    samples = SampleSheet(sheet) if sheet else None
    columns = routing.column_names(tables, by, bool(sheet))
    # A missing table is left for its reader to report.
    sources = [*paths, *filter(Path.exists, tables), *filter(None, [sheet])]
    fingerprint = fingerprint_of((version("riserd"), columns), sources)
    with resumable(output, lambda _: fingerprint, CHECKPOINT_SECONDS) as partial:
        router = Router(_load_columns(tables, columns, threads, partial), samples)
        splitter = _splitter(kind, paths, router, partial.path_of)
        try:
            _split_the_rest(splitter, router, partial, threads)
        except InputError:
            partial.discard()
            raise
        records = dict(sorted((int(number), count) for number, count in partial.progress.counts.items()))
        if not any(records):  # Output number 0 is for the reads that no table lists.
            partial.discard()
            listed = ", ".join(map(str, tables))
            fault = f"none of the {records[0]:,} records is in {listed}" if records else "no records"
            raise InputError(f"{', '.join(map(str, inputs))}: {fault}")
        names = {number: router.stem_of(number) + splitter.suffix for number in records}
        for name in names.values():
            with partial.path_of(name).open("ab") as file:
                file.write(splitter.footer)
        rows = [(*router.labels_of(number), names[number], count) for number, count in records.items()]
        partial.path_of(COUNTS_FILE).write_text(table_text([(*columns, "file", "records"), *rows]), "utf-8")
        require_free(output)
        partial.files.replace(output.resolve())
    if router.never_called:
        print(f"No read was called as {', '.join(router.never_called)}.", file=sys.stderr)
    return {names[number]: count for number, count in records.items()}


def _load_columns(
    tables: Sequence[Path], names: Sequence[str], processes: int, partial: PartialOutput
) -> list[Column]:
    """Large tables are slow to read, so the result is saved with the first checkpoint, for a resumed run."""
    saved = partial.folder / "columns.npy"
    if saved.exists():
        return routing.read_columns(names, saved)
    columns = [Column.of_tables(tables, name, processes) for name in names]

    def save_once() -> None:
        if not saved.exists():
            with durable_file(saved) as file:
                routing.write_columns(columns, file)

    partial.after_checkpoint = save_once
    return columns


def _split_the_rest(splitter: Splitter, router: Router, partial: PartialOutput, threads: int) -> None:
    if done := partial.progress.counts.total():
        print(f"Resuming: {done:,} records are done already.", file=sys.stderr)
    pending = splitter.pieces()
    for _ in itertools.islice(pending, partial.progress.pieces_done):
        pass  # Finished pieces are skipped in this thread, where Ctrl-C can cut it short.
    name_of = cache(lambda number: router.stem_of(number) + splitter.suffix)
    with (
        progress_bar("Records", None) as advance,
        closing(split_in_order(splitter, pending, threads)) as results,
    ):
        advance(done)
        for result in results:
            contents = {name_of(number): records.content for number, records in result.items()}
            counts = {str(number): records.number for number, records in result.items()}
            partial.add(contents, counts, lambda _: splitter.header)
            advance(sum(counts.values()))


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
    paths = find_files(inputs, sum(FORMATS.values(), ()), "FASTQ, BAM or POD5")
    kinds = {kind: path for path in paths for kind in FORMATS if path.name.lower().endswith(FORMATS[kind])}
    if len(kinds) > 1:
        examples = " and ".join(f"{kind} ({path})" for kind, path in kinds.items())
        raise InputError(f"the input mixes {examples}; split one format at a time")
    return next(iter(kinds)), paths
