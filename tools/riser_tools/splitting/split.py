"""One split, from the inputs to the folder of outputs."""

import hashlib
import itertools
import sys
from collections.abc import Sequence
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from riser_models.errors import InputError
from riser_models.io.outputs import require_free
from riser_models.io.progress import progress_bar
from riser_models.io.tables import table_text
from riser_models.signal_files import find_files
from riser_tools.splitting import calls
from riser_tools.splitting.calls import Router
from riser_tools.splitting.dealing import Dealer, deal_in_order
from riser_tools.splitting.names import COUNTS_FILE, SampleSheet
from riser_tools.splitting.staging import Staging, kept_calls, resume_folder, staged_outputs

PIECES_VERSION = 2  # Raise it if inputs are cut another way, so that no older checkpoint is trusted.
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
    columns = calls.column_names(tables, by, bool(sheet))
    fingerprint = _fingerprint([*paths, *tables, *filter(None, [sheet])], columns)
    if (kept := kept_calls(resume_folder(output), fingerprint)).exists():
        router = Router(calls.read_columns(columns, kept), samples)
    else:
        router = Router([calls.Column.of_tables(tables, name, threads) for name in columns], samples)
    with staged_outputs(output, fingerprint, router) as staging:
        dealer = _dealer(kind, paths, router, staging)
        _deal_all(dealer, staging, threads)
        records = dict(sorted(staging.progress.records.items()))
        if not any(records):
            found = (
                f"none of the {records[0]:,} records is in {', '.join(map(str, tables))}" if records else ""
            )
            raise InputError(f"{', '.join(map(str, inputs))}: {found or 'no records'}")
        names = {number: f"{router.stem_of(number)}{dealer.suffix}" for number in records}
        for name in names.values():
            with (staging.files / name).open("ab") as file:
                file.write(dealer.epilogue)
        rows = [(*router.labels_of(number), names[number], count) for number, count in records.items()]
        header = (*columns, "file", "records")
        (staging.files / COUNTS_FILE).write_text(table_text([header, *rows]), "utf-8")
    if router.never_called:
        print(f"No read was called as {', '.join(router.never_called)}.", file=sys.stderr)
    return {names[number]: count for number, count in records.items()}


def _deal_all(dealer: Dealer, staging: Staging, threads: int) -> None:
    done = sum(staging.progress.records.values())
    if done:
        print(f"Resuming: {done:,} records are done already.", file=sys.stderr)
    pending = dealer.pieces()
    for _ in itertools.islice(pending, staging.progress.pieces_done):
        pass  # Here, where Ctrl-C can cut it short.
    with (
        progress_bar("Records", None) as advance,
        closing(deal_in_order(dealer, pending, threads)) as dealt,
    ):
        advance(done)
        for shares in dealt:
            staging.add(shares, dealer)
            advance(sum(share.records for share in shares.values()))


def _dealer(kind: str, paths: Sequence[Path], router: Router, staging: Staging) -> Dealer:
    if kind == "POD5":
        from riser_tools.splitting.pod5_repacking import Pod5Dealer

        return Pod5Dealer(paths, router, staging.path_of)
    if kind == "BAM":
        from riser_tools.splitting.bam import BamDealer

        return BamDealer(paths, router)
    from riser_tools.splitting.fastq import FastqDealer

    return FastqDealer(paths, router)


def _find_inputs(inputs: Sequence[Path]) -> tuple[str, list[Path]]:
    paths = find_files(inputs, sum(FORMATS.values(), ()), "FASTQ, BAM or POD5")
    kinds = {kind: path for path in paths for kind in FORMATS if path.name.lower().endswith(FORMATS[kind])}
    if len(kinds) > 1:
        examples = " and ".join(f"{kind} ({path})" for kind, path in kinds.items())
        raise InputError(f"the input mixes {examples}; split one format at a time")
    return next(iter(kinds)), paths


def _fingerprint(paths: Sequence[Path], columns: Sequence[str]) -> str:
    present = filter(Path.exists, paths)  # A missing table is reported by its reader.
    versions = [(path.resolve(), path.stat().st_size, path.stat().st_mtime_ns) for path in present]
    return hashlib.sha256(repr((version("riserd"), PIECES_VERSION, versions, columns)).encode()).hexdigest()
