"""Finds the files that MinKNOW has written for some runs, and chooses a sample of a large run's basecalls."""

import itertools
import json
import math
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from riser_models.errors import InputError
from riser_models.io.basecalls import Basecall, read_basecalls
from riser_models.io.folders import ALIGNMENTS, FASTQ, files_under
from riser_models.io.skipping import from_each_file, skipping
from riser_models.io.split_reads import first_pieces
from riser_models.labelling.sample_sheets import SampleSheet
from riser_tools.reporting.runs import ReportedRun

SAMPLE_READS = 300_000
# At most this much is read for each read of the sample. Of a larger run, only some files are opened.
MAX_BYTES_PER_SAMPLED_READ = 10_000


class RunFolder:
    def __init__(
        self, folders: Sequence[Path], runs: Sequence[ReportedRun] = (), sample_reads: int = SAMPLE_READS
    ) -> None:
        """A folder may hold several runs. If any file is named after one of `runs`, only such files count."""
        if absent := [folder for folder in folders if not folder.is_dir()]:
            raise InputError(f"{absent[0]} is not a folder; name the one in which MinKNOW writes the run")
        self.folders = folders
        self._run_ids = [short_id for run in runs for short_id in run.ids_in_file_names]
        # The two kinds hold the same reads, and FASTQ is the quicker to read.
        self.basecall_files = self.files(FASTQ) or self.files(ALIGNMENTS)
        self.summaries = self.files((".txt", ".txt.gz"), "sequencing_summary")
        self.pore_scans = self.files((".csv",), "pore_scan_data")
        size = sum(path.stat().st_size for path in self.basecall_files)
        step = math.ceil(size / (MAX_BYTES_PER_SAMPLED_READ * sample_reads)) or 1
        # Files are taken whole, since MinKNOW sorts a BAM by alignment and a part would be no fair sample.
        by_folder = itertools.groupby(sorted(self.basecall_files, key=_parent), _parent)
        self._opened = [path for _, paths in by_folder for path in list(paths)[::step]]
        opened_share = sum(path.stat().st_size for path in self._opened) / size if size else 1
        self._share_of_ids = min(1, sample_reads / (opened_share * sum(run.reads for run in runs) or 1))
        self.sampled_share = opened_share * self._share_of_ids

    def files(self, suffixes: tuple[str, ...], prefix: str = "") -> list[Path]:
        """The files of this kind, at any depth, in the order in which MinKNOW numbered them."""
        found = {path for folder in self.folders for path in files_under(folder, suffixes)}
        named = [path for path in found if path.name.startswith(prefix)]
        own = [path for path in named if any(run_id in path.name for run_id in self._run_ids)]
        return sorted(own or named, key=_number_and_path)

    def basecalls(self) -> Iterator[tuple[str, Basecall]]:
        """The sampled reads, each with its id in the signal files. A split read gives its first piece."""
        limit = self._share_of_ids * 2**32
        calls = read_basecalls(self._opened)
        return first_pieces(
            (call.origin, call) for call in calls if zlib.crc32(call.origin.read_id.encode()) < limit
        )

    def first_basecalls(self, enough: int) -> Iterator[tuple[str, Basecall]]:
        """The run's earliest reads. Files with one number are taken together, so no barcode is left out."""
        if not self.basecall_files:
            raise InputError(f"{self.folders[0]} holds no FASTQ or BAM file yet")
        taken, latest = 0, 0

        def read(path: Path) -> Iterator[Basecall]:
            nonlocal taken, latest
            if taken < enough or _number_and_path(path)[0] == latest:
                latest = _number_and_path(path)[0]
                for call in itertools.islice(read_basecalls([path]), enough):
                    taken += 1
                    yield call

        return first_pieces((call.origin, call) for call in from_each_file(self.basecall_files, read))

    def why_no_basecalls(self) -> str:
        """The reason that no basecall can be read, or an empty string if one can."""
        reason = f"{self.folders[0]} holds no finished FASTQ or BAM file with reads"
        try:
            with skipping():
                return "" if next(read_basecalls(self._opened), None) else reason
        except InputError as error:
            return f"{reason} ({self.shorten_paths(str(error))})" if self._opened else reason

    def shorten_paths(self, message: str) -> str:
        return message.replace(f"{self.folders[0]}{os.sep}", "")

    def describe_sample(self) -> str:
        some = len(self._opened) < len(self.basecall_files)
        files = f" from {len(self._opened):,} of the {len(self.basecall_files):,} files, spread over the run,"
        return f"about {self.sampled_share:.1%} of the basecalls, chosen{files if some else ''} by read id"

    def aliases(self) -> dict[str, str]:
        """The sample sheet's name for each barcode."""
        found: dict[str, str] = {}
        for sheet in self.files((".csv",), "sample_sheet"):
            with suppress(InputError):  # The sheet of a run without barcodes lacks these columns.
                found |= {row.barcode: row.sample for row in SampleSheet(sheet).rows}
        return found


def recorded_folders(runs: Sequence[ReportedRun]) -> list[Path]:
    return [Path(folder) for run in runs if (folder := run.info.get("output_folder"))]


def recorded_references(runs: Sequence[ReportedRun]) -> list[Path]:
    """The daemon's reference files in the latest of these runs that had any."""
    stored = [run.info.get("reference") or "[]" for run in sorted(runs, key=lambda run: -run.started_at)]
    return [Path(name) for name in next(filter(None, map(json.loads, stored)), [])]


def unreadable(paths: Sequence[Path]) -> list[Path]:
    return [path for path in paths if not os.access(path, os.R_OK)]


def _parent(path: Path) -> Path:
    return path.parent


def _number_and_path(path: Path) -> tuple[int, Path]:
    number = re.search(r"_(\d+)\.", path.name)
    return int(number[1]) if number else 0, path
