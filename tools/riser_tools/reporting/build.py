"""Gathers every table of a report. The page, the JSON and the TSV files all come from these."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from riser_models.io.progress import progress_bar
from riser_tools.reporting import accuracy, decisions, history, sequences
from riser_tools.reporting.comparison import (
    ALIGNMENT,
    BARCODE_MODEL,
    DORADO,
    JOURNAL,
    SUMMARY_FILE,
    Comparison,
    compare,
    enrichment_rows,
    gene_table,
)
from riser_tools.reporting.runs import Condition, ReportedRun, choose_runs, divide
from riser_tools.reporting.scan import Tallies, scan
from riser_tools.reporting.side_files import BASECALLS, SUMMARY
from riser_tools.reporting.sources import MIN_MATCHED_SHARE, RunFiles, Sources
from riser_tools.reporting.truth import classes_of, has_target

NO_POLICY = "no policy on record"
MAX_RUNS_NAMED = 5
# Two runs' files are compared only if the shares of their reads that they hold agree this well, or by chance.
MAX_COMPLETENESS_RATIO, CHANCE_STANDARD_ERRORS = 1.1, 3
DORADO_READS = {"source": DORADO, "among": "accepted", "unit": "reads"}


@dataclass
class Report:
    runs: list[ReportedRun]
    conditions: list[Condition] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    sequencing_seconds: dict[str, float] = field(default_factory=dict)  # By run, on MinKNOW's clock.
    aliases: dict[str, str] = field(default_factory=dict)  # Of barcodes.
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)  # Only those that have rows.

    def table(self, name: str, **equal: Any) -> pl.DataFrame:
        """The rows of a table whose columns have these values."""
        table = self.tables.get(name, pl.DataFrame())
        return table.filter(**equal) if equal and len(table) else table


def build_report(sources: Sources) -> Report:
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
        self._members: dict[str, pl.DataFrame] = {}
        self._kept_and_found: dict[tuple[str, str], tuple[int, int]] = {}  # By kind of file, and run.
        self._files = RunFiles(sources, runs, self._report.notes)

    def build(self) -> Report:
        report = self._report
        for run in report.runs:
            self._describe(run)
        if self._left_out:
            named = ", ".join(run.description for run in self._left_out[-MAX_RUNS_NAMED:])
            report.notes.append(f"Other runs are left out, and --run chooses them. The latest: {named}.")
        self._check_files()
        self._analyse()
        report.tables = {
            name: pl.concat(parts, how="diagonal_relaxed") for name, parts in self._parts.items()
        }
        return report

    def _add(
        self, name: str, rows: pl.DataFrame | Iterable[dict[str, Any]], run: ReportedRun | None = None
    ) -> None:
        """Add rows to a table. Conditions given by number get their labels, and `run` becomes a column."""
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
        """Read a run's journal, and add the tables and notes that concern that run alone."""
        report = self._report
        conditions, members = divide(run, len(report.conditions), name_the_run=len(report.runs) > 1)
        report.conditions += conditions
        with progress_bar(f"Reads of {run.name}", run.reads) as advance:
            tallies = self._tallies[run.name] = scan(run, members, self._files.indexes, advance)
        exposure = decisions.exposure_of(tallies, members)
        main_condition = decisions.main_conditions(run, tallies, members)
        times = decisions.times_to_decision(tallies)
        self._exposures.append(exposure)
        self._members[run.name] = members
        report.sequencing_seconds[run.name] = float(tallies.periods["seconds"].sum())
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
        if run.name in self._files.pore_scans:
            self._add(
                "available_pores",
                decisions.available_pores(self._files.pore_scans[run.name], main_condition),
                run,
            )
        if SUMMARY in tallies.matched:
            self._add("ejections_checked", decisions.ejections_checked(tallies.matched[SUMMARY]), run)
        report.notes += [f"On {run.name}, {warning}." for warning in run.warnings]
        if unknown := tallies.outcomes.filter(pl.col("condition").is_null())["reads"].sum():
            report.notes.append(
                f"{unknown:,} reads of {run.name} were decided under a policy that its journal lacks. "
                f"They are listed as “{NO_POLICY}”, and are left out of enrichment and yield."
            )
        # A dry run is how a model gets its evidence, so it is named only if no live condition followed.
        for condition in [
            one for one in conditions if not (one.is_control or one.group.dry_run)
        ] or conditions:
            if names := ", ".join(condition.group.unvalidated):
                report.notes.append(
                    f"“{condition.label}” ran on an unvalidated model: "
                    f"it had no evidence from real reads for {names}."
                )
        if not run.reads:
            report.notes.append(f"The journal of {run.name} holds no reads.")
        if not history.has_ended(run):
            moment = history.timestamp(run.last_record_at)
            report.notes.append(f"riserd has not seen the run on {run.name} end. Last record: {moment}.")

    def _check_files(self) -> None:
        files = self._files
        files.require_reads_of_the_runs("; choose its run with --run" if self._left_out else "")
        for name, run in itertools.product(files.indexes, self._report.runs):
            tallies = self._tallies[run.name]
            kept = int(tallies.cells.filter(~pl.col("ejected"))["reads"].sum())
            found = len(tallies.matched[name].filter(~pl.col("ejected")))
            self._kept_and_found[name, run.name] = kept, found
            self._add("files_matched", [{"file": name, "kept_reads": kept, "kept_reads_in_file": found}], run)
            if found < MIN_MATCHED_SHARE * kept and name not in files.partial:
                files.partial.add(name)
                self._report.notes.append(
                    f"Only {found:,} of the {kept:,} reads that {run.name} did not eject are in the {name}."
                )
        if files.alignments and files.alignments.annotation_name:
            reasons = files.alignments.left_out.most_common()
            self._add("unclassified_alignments", ({"reason": why, "reads": n} for why, n in reasons))

    def _analyse(self) -> None:
        """Compare each condition with its control, which may be another run's, and with the basecalls."""
        conditions, notes = self._report.conditions, self._report.notes
        tallies, exposure = self._tallies.values(), pl.concat(self._exposures)
        counted = pl.concat(one.cells for one in tallies)
        barcoded = pl.concat(one.barcode_cells for one in tallies)
        matched = {
            name: pl.concat(one.matched.pop(name) for one in tallies).with_columns(reads=1)
            for name in self._files.indexes
        }
        pairs = [(one, self._control_for(one)) for one in conditions if not one.is_control]
        without_control = []
        for condition, control in pairs:
            if not (counted["condition"] == condition.number).any():
                continue
            comparison = compare(condition, control, exposure) if control else None
            if comparison is None:
                without_control.append(condition.label)
            else:
                self._compare(comparison, JOURNAL, counted, {}, "reads")
                self._compare(comparison, BARCODE_MODEL, barcoded, _each_value(barcoded, "barcode"), "reads")
                if matched.keys() == {SUMMARY} and self._equally_complete(comparison, SUMMARY):
                    self._compare(comparison, SUMMARY_FILE, matched[SUMMARY], {}, "bases", SUMMARY)
                if not comparison.has_intervals:
                    notes.append(
                        f"“{condition.label}” or its control has too few live channels for intervals."
                    )
            if BASECALLS in matched:
                # A user's BAM may omit unaligned reads, whose share a target changes on purpose.
                if comparison and not (self._sources.bams or self._equally_complete(comparison, BASECALLS)):
                    comparison = None
                self._check_against_basecalls(condition, comparison, matched[BASECALLS])
            self._add_balance(condition)
        if BASECALLS in matched:
            self._describe_basecalls(pairs, matched[BASECALLS])
        if without_control:
            labels = ", ".join(f"“{label}”" for label in without_control)
            notes.append(
                f"No control channels ran beside {labels}, so there is "
                "no gain to give. If another flow cell was the control, name its run with --control."
            )
        if not pairs:
            notes.append("No target was set, so there is nothing to compare.")

    def _equally_complete(self, comparison: Comparison, index: str) -> bool:
        """Whether these files hold a like share of each side's reads. If not, a note says so.

        One flow cell's basecalling may lag behind another's, which would pass for a gain or a loss.
        """
        runs = comparison.condition.run, comparison.control.run
        counts = [self._kept_and_found[index, run] for run in runs]
        shares = [found / max(kept, 1) for kept, found in counts]
        if min(shares) == 0:  # There is nothing to compare in any case.
            return True
        # A file may also hold reads of pore scans, which `kept` leaves out, so a share can exceed 1.
        error = math.sqrt(sum(max(1 / found - 1 / max(kept, 1), 0) for kept, found in counts))
        if max(shares) / min(shares) <= MAX_COMPLETENESS_RATIO * math.exp(CHANCE_STANDARD_ERRORS * error):
            return True
        self._report.notes.append(
            f"“{comparison.condition.label}” is not compared with its control by the {index}: the part read "
            f"has {shares[0]:.1%} of the kept reads of {runs[0]}, but {shares[1]:.1%} of those of {runs[1]}. "
            "Wait for basecalling to finish, or raise --sample."
        )
        return False

    def _control_for(self, condition: Condition) -> Condition | None:
        run = self._control_run or condition.run
        return next((one for one in self._report.conditions if one.is_control and one.run == run), None)

    def _compare(
        self,
        comparison: Comparison,
        source: str,
        cells: pl.DataFrame,
        classes: dict[str, pl.Expr],
        unit: str,
        index: str = "",
    ) -> None:
        """Add rows to `enrichment`. `index` names the files that `cells` came from, if any."""
        if not all(len(side) for side in comparison.weighted(cells)):
            return
        # Reads that a file lacks are missing from both sides alike, so the ratio holds and the yields do not.
        hidden = dict.fromkeys(("yield", "control_yield") if index in self._files.partial else ())
        rows = enrichment_rows(comparison, cells, classes, unit)
        self._add("enrichment", (row | {"source": source} | hidden for row in rows))

    def _check_against_basecalls(
        self, condition: Condition, comparison: Comparison | None, reads: pl.DataFrame
    ) -> None:
        """Add one condition's figures that come from basecalls: enrichment, accuracy and genes."""
        assert self._files.alignments
        group, notes = condition.group, self._report.notes
        classes = classes_of(group, reads["aligned_class"].drop_nulls().unique().to_list())
        if comparison:
            for unit in "reads", "bases":
                self._compare(comparison, ALIGNMENT, reads, classes, unit, BASECALLS)
                if barcodes := _each_value(reads, "dorado_barcode"):
                    self._compare(comparison, DORADO, reads, barcodes, unit, BASECALLS)
        if not has_target(group):
            return
        notes += [
            f"“{condition.label}” cannot be checked in full: {gap}. Unaligned reads are not counted."
            for gap in self._files.alignments.gaps(group)
        ]
        if group.selects_barcodes and reads["dorado_barcode"].is_null().all():
            notes.append(f"“{condition.label}” selects barcodes, and the basecalls have none to check it by.")
        own = reads.filter(pl.col("condition").is_in(self._ejected_nothing()), condition=condition.number)
        controls = [one.number for one in self._report.conditions if one.is_control]
        control_channels = self._members[condition.run].filter(pl.col("condition").is_in(controls))
        whole = accuracy.whole_reads(condition, own, self._tallies[condition.run].verdicts, control_channels)
        self._add("accuracy", [accuracy.accuracy_row(condition, whole)])
        if comparison and len(genes := gene_table(comparison, reads)):
            ejections = accuracy.ejections_by_gene(condition, whole)
            genes = genes.join(ejections, on=("gene", "wanted"), how="left", maintain_order="left")
            self._add("genes", genes.select(pl.lit(condition.label).alias("condition"), pl.all()))

    def _ejected_nothing(self) -> list[int]:
        """The conditions whose reads were all sequenced whole."""
        tables = self._parts.get("conditions", ())
        whole = {label for rows in tables for label in rows.filter(kept=pl.col("reads"))["condition"]}
        return [one.number for one in self._report.conditions if one.label in whole]

    def _add_balance(self, condition: Condition) -> None:
        if not condition.group.selects_barcodes:
            return
        for table, source, columns, equal in (
            ("barcodes", BARCODE_MODEL, ("barcode", "share_of_seen", "share_of_kept"), {}),
            ("enrichment", DORADO, ("class", "control_share", "share"), DORADO_READS),
        ):
            for rows in self._parts.get(table, ()):
                shares = rows.filter(condition=condition.label, **equal).select(columns).rows()
                if figures := accuracy.imbalance(condition, shares):
                    self._add("balance", [{"condition": condition.label, "source": source} | figures])

    def _describe_basecalls(
        self, pairs: Sequence[tuple[Condition, Condition | None]], reads: pl.DataFrame
    ) -> None:
        assert self._files.alignments
        conditions, transcripts = self._report.conditions, self._files.alignments.transcripts
        # Where reads are ejected by their barcode, those that remain are no fair sample of the calls.
        whole = reads.filter(pl.col("condition").is_in(self._ejected_nothing()))
        self._add("barcode_agreement", accuracy.barcode_agreement(whole, self._files.alignments.aliases))
        self._report.aliases = self._files.alignments.aliases
        if not self._files.alignments.annotation_name:
            return
        self._add("read_lengths", sequences.distributions(reads, "bases", conditions))
        self._add("length_tests", sequences.length_tests(reads, pairs))
        self._add("read_coverage", sequences.distributions(reads, "covered", conditions))
        names = self._sources.transcripts
        self._add("coverage_along", sequences.coverage_along(reads, transcripts, names, conditions))
        if not transcripts:
            self._report.notes.append("There is no coverage to draw: no read is aligned to a transcript.")


def _each_value(cells: pl.DataFrame, column: str) -> dict[str, pl.Expr]:
    return {value: pl.col(column) == value for value in sorted(cells[column].drop_nulls().unique())}
