"""Gathers every table of a report. The page, the JSON and the TSV files all come from these."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from riser_models.errors import InputError
from riser_models.io.progress import progress_bar
from riser_models.labelling.annotations import read_annotation
from riser_tools.reporting import decisions, history, sequences
from riser_tools.reporting.comparison import ALIGNMENT, BARCODE_MODEL, MODEL, compare, enrichment_rows
from riser_tools.reporting.runs import Condition, ReportedRun, choose_runs, divide
from riser_tools.reporting.scan import CELL, Tallies, scan
from riser_tools.reporting.side_files import Alignments, ReadIndex, read_pore_scans, read_summaries

BAM, SUMMARY = "BAM", "sequencing summary"
NO_POLICY = "no policy on record"
MIN_MATCHED_SHARE = 0.8
MAX_RUNS_NAMED = 5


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


@dataclass
class Report:
    runs: list[ReportedRun]
    conditions: list[Condition] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)  # Only those that have rows.

    def table(self, name: str, **equal: Any) -> pl.DataFrame:
        """The rows of a table whose columns have these values."""
        table = self.tables.get(name, pl.DataFrame())
        return table.filter(**equal) if equal and len(table) else table


def build_report(sources: Sources) -> Report:
    if bool(sources.bams) != bool(sources.annotation):
        raise InputError("--bam and --annotation go together: the annotation gives each alignment its class")
    if sources.transcripts and not sources.bams:
        raise InputError("--transcript needs --bam and --annotation")
    return _Builder(sources).build()


class _Builder:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        runs, self._control_run, self._left_out = choose_runs(
            sources.state_dirs, sources.runs, sources.control
        )
        self._report = Report(runs)
        self._parts: dict[str, list[pl.DataFrame]] = defaultdict(list)
        self._tallies: dict[str, Tallies] = {}
        self._exposures: list[pl.DataFrame] = []
        self._pore_scans = read_pore_scans(sources.pore_scans, runs)
        self._indexes: dict[str, ReadIndex] = {}
        self._alignments: Alignments | None = None
        if sources.annotation:
            with progress_bar("Alignments", None) as advance:
                self._alignments = Alignments(sources.bams, read_annotation(sources.annotation), advance)
            self._indexes[BAM] = self._alignments.index
        if sources.summaries:
            with progress_bar("Summary", None) as advance:
                self._indexes[SUMMARY] = read_summaries(sources.summaries, advance)

    def build(self) -> Report:
        report = self._report
        for run in report.runs:
            self._describe(run)
        if self._left_out:
            named = ", ".join(run.description for run in self._left_out[-MAX_RUNS_NAMED:])
            report.notes.append(f"Other runs are left out, and --run chooses them. The latest: {named}.")
        self._check_side_files()
        self._analyse()
        report.tables = {
            name: pl.concat(parts, how="diagonal_relaxed") for name, parts in self._parts.items()
        }
        return report

    def _add(
        self, name: str, rows: pl.DataFrame | Iterable[dict[str, Any]], run: ReportedRun | None = None
    ) -> None:
        table = rows if isinstance(rows, pl.DataFrame) else pl.DataFrame(list(rows), infer_schema_length=None)
        if table.is_empty():
            return
        if table.schema.get("condition") == pl.Int32:
            labels = {condition.number: condition.label for condition in self._report.conditions}
            label = pl.col("condition").replace_strict(labels, default=NO_POLICY)
            ordered = (
                table if name == "channels" else table.sort("condition", nulls_last=True, maintain_order=True)
            )
            table = ordered.select(label, pl.exclude("condition"))
        self._parts[name].append(table.select(pl.lit(run.name).alias("run"), pl.all()) if run else table)

    def _describe(self, run: ReportedRun) -> None:
        report = self._report
        conditions, members = divide(run, len(report.conditions), name_the_run=len(report.runs) > 1)
        report.conditions += conditions
        with progress_bar(f"Reads of {run.name}", run.reads) as advance:
            tallies = self._tallies[run.name] = scan(run, members, self._indexes, advance)
        exposure, main_condition = (
            decisions.exposure_of(tallies, members),
            decisions.main_conditions(run, tallies, members),
        )
        times = decisions.times_to_decision(tallies)
        self._exposures.append(exposure)
        for describe in (history.settings, history.revisions, history.groups, history.interruptions):
            self._add(describe.__name__, describe(run), run)
        self._add("events", history.events(run), run)
        self._add("conditions", decisions.conditions(tallies, members, exposure), run)
        self._add("outcomes", decisions.outcomes(tallies), run)
        self._add("outcomes_over_time", decisions.outcomes_over_time(tallies), run)
        self._add("times_to_decision", times, run)
        self._add("decision_quantiles", decisions.decision_quantiles(times), run)
        self._add("barcodes", decisions.barcodes(tallies), run)
        self._add("channels", decisions.channels(run, tallies, main_condition), run)
        self._add("active_channels", decisions.active_channels(run, tallies, members), run)
        if run.name in self._pore_scans:
            self._add(
                "available_pores", decisions.available_pores(self._pore_scans[run.name], main_condition), run
            )
        if SUMMARY in tallies.matched:
            self._add("ejections_checked", decisions.ejections_checked(tallies.matched[SUMMARY]), run)
        report.notes += [f"On {run.name}, {warning}." for warning in run.warnings]
        if unknown := tallies.outcomes.filter(pl.col("condition").is_null())["reads"].sum():
            report.notes.append(
                f"{unknown:,} reads of {run.name} were decided under a policy that its journal lacks. "
                f"They are listed as “{NO_POLICY}”, and are left out of enrichment and yield."
            )
        if not run.reads:
            report.notes.append(f"The journal of {run.name} holds no reads.")
        if not history.has_ended(run):
            moment = history.timestamp(run.last_record_at)
            report.notes.append(f"riserd has not seen the run on {run.name} end. Last record: {moment}.")

    def _check_side_files(self) -> None:
        runs, notes = self._report.runs, self._report.notes
        for name, index in self._indexes.items():
            if foreign := index.unmatched_files():
                ours = ", ".join(run.description for run in runs)
                hint = "; choose its run with --run" if self._left_out else ""
                raise InputError(f"{foreign[0]} is from another run: none of its reads is in {ours}{hint}")
            if index.unmatched > (1 - MIN_MATCHED_SHARE) * len(index):
                notes.append(
                    f"{index.unmatched:,} of the {len(index):,} reads in the {name} are in no journal of "
                    "this report, and are left out."
                )
            for run in runs:
                tallies = self._tallies[run.name]
                kept = int(tallies.cells.filter(~pl.col("ejected"))["reads"].sum())
                found = len(tallies.matched[name].filter(~pl.col("ejected")))
                row = {"file": name, "kept_reads": kept, "kept_reads_in_file": found}
                self._add("files_matched", [row], run)
                if found < MIN_MATCHED_SHARE * kept:
                    notes.append(
                        f"The {name} holds only {found:,} of the {kept:,} reads that {run.name} kept, "
                        "so its yields from that file are too low."
                    )
        if self._alignments:
            reasons = self._alignments.left_out.most_common()
            self._add("unclassified_alignments", ({"reason": why, "reads": n} for why, n in reasons))

    def _analyse(self) -> None:
        conditions = self._report.conditions
        pairs = [(one, self._control_for(one)) for one in conditions if not one.is_control]
        counted = pl.concat(tallies.cells for tallies in self._tallies.values())
        measures = [(MODEL, "reads", counted)]
        for name, source in ((BAM, ALIGNMENT), (SUMMARY, MODEL)):
            if name not in self._indexes:
                continue
            reads = pl.concat(tallies.matched.pop(name) for tallies in self._tallies.values())
            reads = reads.with_columns(leaf="aligned_leaf") if source == ALIGNMENT else reads
            cells = reads.group_by(CELL).agg(pl.col("bases").cast(pl.Int64).sum(), reads=pl.len())
            measures += [
                (source, unit, cells) for unit in ("reads", "bases") if (source, unit) != measures[0][:2]
            ]
            self._add("read_lengths", sequences.distributions(reads, "bases", conditions, source))
            self._add("length_tests", sequences.length_tests(reads, pairs, source))
            if self._alignments and source == ALIGNMENT:
                self._add_coverage(reads, self._alignments)
        barcoded = pl.concat(tallies.barcode_cells for tallies in self._tallies.values())
        self._add_enrichment(pairs, [*measures, (BARCODE_MODEL, "reads", barcoded)])

    def _add_coverage(self, reads: pl.DataFrame, alignments: Alignments) -> None:
        conditions, names = self._report.conditions, self._sources.transcripts
        self._add("read_coverage", sequences.distributions(reads, "covered", conditions, ALIGNMENT))
        self._add(
            "coverage_along", sequences.coverage_along(reads, alignments.transcripts, names, conditions)
        )
        if not alignments.transcripts:
            self._report.notes.append("Coverage needs reads aligned to transcripts; these are on a genome.")

    def _control_for(self, condition: Condition) -> Condition | None:
        run = self._control_run or condition.run
        return next((one for one in self._report.conditions if one.is_control and one.run == run), None)

    def _add_enrichment(
        self,
        pairs: Sequence[tuple[Condition, Condition | None]],
        measures: Sequence[tuple[str, str, pl.DataFrame]],
    ) -> None:
        notes, exposure = self._report.notes, pl.concat(self._exposures)
        with_reads = [set(cells["condition"].unique()) for _, _, cells in measures]
        alone = []
        for condition, control in filter(lambda pair: pair[0].number in with_reads[0], pairs):
            comparison = compare(condition, control, exposure) if control else None
            if comparison is None:
                alone.append(condition.label)
                continue
            for (source, unit, cells), present in zip(measures, with_reads, strict=True):
                if {condition.number, comparison.control.number} <= present:
                    self._add("enrichment", enrichment_rows(comparison, cells, source, unit))
            if not comparison.has_intervals:
                notes.append(f"“{condition.label}” or its control has too few live channels for intervals.")
        if alone:
            notes.append(
                f"No control channels ran beside {', '.join(f'“{label}”' for label in alone)}, so there is "
                "no enrichment to give. If another flow cell was the control, name its run with --control."
            )
        if not pairs:
            notes.append("No target was set, so there is nothing to compare.")
