"""Reads a report's files other than the journals: those that options name, and the run folder's."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from riser_models.errors import InputError
from riser_models.io.folders import ALIGNMENTS, find_files
from riser_models.io.progress import progress_bar
from riser_models.io.skipping import skipping
from riser_models.labelling.annotations import read_annotation
from riser_tools.reporting.alignments import Alignments, BamAlignments, align_folder
from riser_tools.reporting.run_folder import SAMPLE_READS, RunFolder, recorded_folders, unreadable
from riser_tools.reporting.runs import ReportedRun
from riser_tools.reporting.side_files import BASECALLS, SUMMARY, ReadIndex, read_pore_scans, read_summaries

MIN_MATCHED_SHARE = 0.8


@dataclass(frozen=True)
class Sources:
    """The fields are the options of `riser report`."""

    state_dirs: Sequence[Path]
    runs: Sequence[str] = ()
    control: str | None = None
    bams: Sequence[Path] = ()
    annotation: Path | None = None
    summaries: Sequence[Path] = ()
    pore_scans: Sequence[Path] = ()
    transcripts: Sequence[str] = ()
    run_folders: Sequence[Path] = ()
    references: Sequence[Path] = ()
    sample_reads: int = SAMPLE_READS

    def __post_init__(self) -> None:
        if bool(self.bams) != bool(self.annotation):
            raise InputError(
                "--bam and --annotation go together: the annotation gives each alignment its class"
            )
        if self.bams and self.references:
            raise InputError(
                "give --bam with --annotation, or --reference to align the run folder's reads; not both"
            )


class RunFiles:
    def __init__(self, sources: Sources, runs: Sequence[ReportedRun], notes: list[str]) -> None:
        """What the reader of the report should know is appended to `notes`."""
        self._sources, self._runs, self._notes = sources, runs, notes
        self.pore_scans = read_pore_scans(sources.pore_scans, runs)
        self.indexes: dict[str, ReadIndex] = {}  # By kind of file: BASECALLS or SUMMARY.
        self.partial: set[str] = set()  # The indexes that hold too few of the reads to give a yield.
        self._found_by_default: set[str] = set()  # The indexes whose files no option named.
        self.alignments: Alignments | None = None
        if sources.annotation:
            bams = find_files(sources.bams, ALIGNMENTS, "BAM")
            annotation = read_annotation(sources.annotation)
            with progress_bar("Alignments", None) as advance:
                self.alignments = BamAlignments(bams, annotation, advance)
        if sources.summaries:
            with progress_bar("Summary", None) as advance:
                self.indexes[SUMMARY] = read_summaries(sources.summaries, None, advance)
        # The folder supplies what no option gave. The run may be going on, so a bad file there is only noted.
        if folder := self._run_folder():
            self._read_pore_scans(folder)
            if folder.summaries and SUMMARY not in self.indexes:
                self._read_summaries(folder)
            if not self.alignments:
                self._read_basecalls(folder)
        if self.alignments:
            self.indexes[BASECALLS] = self.alignments.index
        if empty := [index for index in self.indexes.values() if not len(index)]:
            raise InputError(f"there are no reads in {empty[0].paths[0]}")
        if sources.transcripts and not (self.alignments and self.alignments.annotation_name):
            raise InputError("--transcript needs basecalls and a --reference, or --bam and --annotation")

    def _run_folder(self) -> RunFolder | None:
        sources, runs = self._sources, self._runs
        if sources.run_folders:
            return RunFolder(sources.run_folders, runs, sources.sample_reads)
        recorded = [] if sources.bams else recorded_folders(runs)
        lost = unreadable(recorded)
        self._notes += [f"MinKNOW's folder {one} cannot be read here; give --run-folder." for one in lost]
        if readable := [folder for folder in recorded if folder not in lost]:
            return RunFolder(readable, runs, sources.sample_reads)
        if sources.references:
            raise InputError(
                "--reference needs --run-folder: the run recorded no folder that can be read here"
            )
        return None

    def _read_pore_scans(self, folder: RunFolder) -> None:
        for path in folder.pore_scans:
            try:
                self.pore_scans = read_pore_scans([path], self._runs) | self.pore_scans
            except InputError as error:
                self._notes.append(f"Passed over: {folder.shorten_paths(str(error))}")

    def _read_summaries(self, folder: RunFolder) -> None:
        limit = self._sources.sample_reads
        try:
            with progress_bar("Summary", None) as advance, skipping():
                summary = read_summaries(folder.summaries, limit, advance)
        except InputError as error:
            self._notes.append(f"Passed over: {folder.shorten_paths(str(error))}")
            return
        if len(summary):
            self.indexes[SUMMARY] = summary
            self._found_by_default.add(SUMMARY)
        if sum(run.reads for run in self._runs) > limit:
            self.partial.add(SUMMARY)
            self._notes.append(f"Of the sequencing summary, at most the first {limit:,} reads are used.")

    def _read_basecalls(self, folder: RunFolder) -> None:
        if reason := folder.why_no_basecalls():
            self._notes.append(f"{reason}.")
            return
        self.alignments = align_folder(folder, self._runs, self._sources.references, self._notes)
        if not self._sources.run_folders:
            self._found_by_default.add(BASECALLS)
        if folder.sampled_share < 1:
            self.partial.add(BASECALLS)
            self._notes.append(
                f"Figures from basecalls rest on a sample of {len(self.alignments.index):,} reads: "
                f"{folder.describe_sample()}. Counts are of that sample; --sample takes a larger one."
            )

    def require_reads_of_the_runs(self, hint: str) -> None:
        """Refuse a named file that has no read of these runs. Call it after the journals are scanned."""
        for name, index in self.indexes.items():
            if (foreign := index.unmatched_files()) and name not in self._found_by_default:
                ours = ", ".join(run.description for run in self._runs)
                raise InputError(f"{foreign[0]} is from another run: none of its reads is in {ours}{hint}")
            if index.unmatched > (1 - MIN_MATCHED_SHARE) * len(index):
                self._notes.append(
                    f"{index.unmatched:,} of the {len(index):,} reads in the {name} are in no journal of "
                    "this report, and are left out."
                )
