"""A protocol run's output folder, written as the run goes and laid out as MinKNOW's is."""

import contextlib
import csv
import gzip
import re
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pysam

from riser_models.signal_files import SignalRead, write_pod5
from riser_sim.acquisition import Acquisition
from riser_sim.flow_cell import FlowCell
from riser_sim.molecules import BLOCKED_PORE, OPEN_PORE, Molecule, Sample, transcript_start
from riser_sim.records import ReadRecord
from riser_sim.settings import MIB, SimulatorSettings

EXPERIMENT, SAMPLE_ID = "simulation", "simulated"
# MinKNOW writes only reads that last long enough to be classed as strands, so an early ejection leaves none.
# These are the shortest reads in real files.
SHORTEST_WRITTEN_SECONDS = {"RNA002": 2.0, "RNA004": 1.7}
MIN_PASSING_QSCORE = 7
# Synthetic basecalls have no errors. Their scores are set so that some reads fail, as in any real run.
FAILING_SHARE, FAILING_QUALITY, PASSING_QUALITY = 0.05, "&", "5"
MAX_POD5_BYTES = 32 * MIB  # Signal is held in memory until its file is written.
UNCLASSIFIED = "unclassified"
SUMMARY_COLUMNS = (
    *("parent_read_id", "read_id", "run_id", "channel", "mux", "start_time", "duration", "end_reason"),
)
BASECALLING_COLUMNS = (
    *("passes_filtering", "template_start", "template_duration", "sequence_length_template"),
    *("mean_qscore_template", "alias", "barcode_arrangement"),
)
SCAN_COLUMNS = (
    *("channel", "well", "flow_cell_id", "mux_scan_assessment", "scan_number", "seconds_since_start_of_run"),
)


class Barcode(NamedTuple):
    name: str  # Dorado's, such as barcode01.
    alias: str


def barcodes_of(sample: Sample, aliases: Iterable[str]) -> dict[str, Barcode]:
    """Dorado's name and the alias for each of the sample's barcodes. Numbers stay: bc_3 is barcode03."""
    numbers = [int(match[0]) for name in sample.barcodes if (match := re.search(r"\d+$", name))]
    if len(set(numbers)) < len(sample.barcodes):
        numbers = list(range(1, len(sample.barcodes) + 1))
    names, unused = [f"barcode{number:02}" for number in numbers], iter(aliases)
    return {key: Barcode(name, next(unused, name)) for key, name in zip(sample.barcodes, names, strict=True)}


class RunFolder:
    """A FASTQ or BAM file has its final name from the start, and looks truncated until it is closed."""

    def __init__(
        self,
        root: Path,
        position: str,
        run_id: str,
        flow_cell: FlowCell,
        sample: Sample,
        settings: SimulatorSettings,
    ) -> None:
        self._started = datetime.now(UTC)
        self._position, self._run_id, self._flow_cell = position, run_id, flow_cell
        self._sample, self._settings = sample, settings
        self.barcodes = barcodes_of(sample, settings.aliases)
        moment, ids = f"{self._started:%Y%m%d_%H%M}", f"{flow_cell.id}_{run_id[:8]}"
        self.path = root / EXPERIMENT / SAMPLE_ID / f"{moment}_{position}_{ids}"
        (self.path / "other_reports").mkdir(parents=True)
        self._scans_path = self.path / "other_reports" / f"pore_scan_data_{ids}.csv"
        self._summary_path = self.path / "sequencing_summary.txt.tmp"
        self._summary = self._summary_path.open("w", encoding="utf-8")
        self._columns = SUMMARY_COLUMNS + BASECALLING_COLUMNS * sample.basecalled
        self._summary.write("\t".join(self._columns) + "\n")
        _append_csv(self._scans_path, [SCAN_COLUMNS])
        self._write_sample_sheet(self.path / f"sample_sheet_{flow_cell.id}_{moment}_{run_id[:8]}.csv")
        self._acquisition_id, self._acquisition_started = "", self._started
        self._scan_count, self._interval = 0, 0.0
        self._file_counts: Counter[Path] = Counter()
        self._open_files: dict[tuple[str, str, str], Any] = {}
        self._closers = contextlib.ExitStack()
        self._signals: list[SignalRead] = []
        self._signal_bytes = 0

    def begin_acquisition(self, acquisition: Acquisition) -> None:
        self.close_files()
        self._acquisition_id, self._acquisition_started = acquisition.id, datetime.now(UTC)

    def advance(self, sequenced_seconds: float) -> None:
        """Start new files of reads every `file_seconds`."""
        if (interval := sequenced_seconds // self._settings.file_seconds) > self._interval:
            self._interval = interval
            self.close_files()

    def close_files(self) -> None:
        """Finish the open files of reads. Later reads go to new ones."""
        self._closers.close()
        self._open_files.clear()
        self._write_signals()

    def add_scan(self, acquisition: Acquisition, sequenced_seconds: float) -> None:
        """Append a pore scan's rows. Wells before the one in use are dead, and those after it are spares."""
        self._scan_count += 1
        pores, scan = acquisition.pores, (self._scan_count, round(sequenced_seconds))
        first_good_wells = (pores.well_in_use + ~pores.live(acquisition.now)).tolist()
        rows = (
            (channel, well, self._flow_cell.id, "single_pore" if well >= first_good else "zero", *scan)
            for channel, first_good in enumerate(first_good_wells, 1)
            for well in range(1, self._settings.spare_pores + 2)
        )
        _append_csv(self._scans_path, rows)

    def add_read(self, read: ReadRecord, molecule: Molecule, well: int) -> None:
        kit, rate_hz, samples = self._sample.kit, self._sample.sample_rate_hz, read.samples_sequenced
        if read.label in (OPEN_PORE, BLOCKED_PORE) or samples < SHORTEST_WRITTEN_SECONDS[kit.name] * rate_hz:
            return
        sequence, quality = molecule.called_in(samples, kit)
        if not quality:  # Read ids are random, so their first byte serves as a random number.
            fails = int(read.read_id[:2], 16) < 256 * FAILING_SHARE
            quality = (FAILING_QUALITY if fails else PASSING_QUALITY) * len(sequence)
        qscore = _mean_qscore(quality)
        passes = qscore >= MIN_PASSING_QSCORE
        barcode = self.barcodes.get(read.barcode, Barcode(*[UNCLASSIFIED if self.barcodes else ""] * 2))
        trimmed = min(int(transcript_start(read.tail_end, kit)), samples)
        start, duration, skipped = (count / rate_hz for count in (read.start_sample, samples, trimmed))
        row = (
            *(read.read_id, read.read_id, read.acquisition_id, read.channel, well, f"{start:.6f}"),
            *(f"{duration:.6f}", read.end_reason, str(passes).upper(), f"{start + skipped:.6f}"),
            *(f"{duration - skipped:.6f}", len(sequence), f"{qscore:.3f}"),
            *(barcode.alias or "-", barcode.name or "-"),
        )
        self._summary.write("\t".join(map(str, row[: len(self._columns)])) + "\n")
        pass_or_fail = "pass" if passes else "fail"
        start_time = (self._acquisition_started + timedelta(seconds=start)).isoformat()
        if sequence and self._settings.fastq:
            header = (
                f"@{read.read_id} runid={read.acquisition_id} ch={read.channel} start_time={start_time} "
                f"flow_cell_id={self._flow_cell.id} parent_read_id={read.read_id}"
            ) + f" barcode={barcode.name} barcode_alias={barcode.alias}" * bool(barcode.name)
            fastq = self._file("fastq.gz", pass_or_fail, barcode, _open_fastq)
            fastq.write(f"{header}\n{sequence.replace('T', 'U')}\n+\n{quality}\n".encode())
        if sequence and self._settings.bam:
            bam = self._file("bam", pass_or_fail, barcode, lambda path: self._open_bam(path, barcode))
            record = pysam.AlignedSegment(bam.header)
            record.query_name, record.query_sequence, record.flag = read.read_id, sequence, pysam.FUNMAP
            record.query_qualities = pysam.qualitystring_to_array(quality)
            tags = {
                "qs": qscore,
                "du": duration,
                "ns": samples,
                "ts": trimmed,
                "mx": well,
                "ch": read.channel,
            }
            record.set_tags([*tags.items(), ("st", start_time), ("RG", self._read_group(barcode))])
            bam.write(record)
        if self._settings.pod5:
            place = read.read_id, read.channel, read.start_sample
            signal = molecule.offset, molecule.scale, molecule.adc[:samples]
            self._signals.append(SignalRead(*place, kit, rate_hz, *signal, self._sample.synthetic))
            self._signal_bytes += molecule.adc.nbytes
            if self._signal_bytes > MAX_POD5_BYTES:
                self._write_signals()

    def finish(self) -> None:
        """Close every file and, as MinKNOW does at a run's end, name the summary and write the final one."""
        if self._summary.closed:
            return
        self.close_files()
        self._summary.close()
        ids = f"{self._flow_cell.id}_{self._run_id[:8]}_{self._acquisition_id[:8]}"
        summary = self._summary_path.rename(self.path / f"sequencing_summary_{ids}.txt")
        final_summary = {
            "position": self._position,
            "flow_cell_id": self._flow_cell.id,
            "sample_id": SAMPLE_ID,
            "protocol_group_id": EXPERIMENT,
            "protocol": self._flow_cell.protocol_id,
            "protocol_run_id": self._run_id,
            "acquisition_run_id": self._acquisition_id,
            "started": self._started.isoformat(),
            "processing_stopped": datetime.now(UTC).isoformat(),
            "basecalling_enabled": int(self._sample.basecalled),
            "sequencing_summary_file": summary.name,
        }
        text = "".join(f"{key}={value}\n" for key, value in final_summary.items())
        (self.path / f"final_summary_{ids}.txt").write_text(text, "utf-8")

    def _file(
        self, suffix: str, pass_or_fail: str, barcode: Barcode, open_file: Callable[[Path], Any]
    ) -> Any:
        key = suffix, pass_or_fail, barcode.alias
        if key not in self._open_files:
            folder = self.path / f"{suffix.removesuffix('.gz')}_{pass_or_fail}" / barcode.alias
            path = self._next_path(folder, suffix, pass_or_fail, barcode.alias)
            self._open_files[key] = self._closers.enter_context(open_file(path))
        return self._open_files[key]

    def _next_path(self, folder: Path, suffix: str, *words: str) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        parts = self._flow_cell.id, *filter(None, words), self._run_id[:8], self._acquisition_id[:8]
        self._file_counts[folder] += 1
        return folder / f"{'_'.join(parts)}_{self._file_counts[folder] - 1}.{suffix}"

    def _read_group(self, barcode: Barcode) -> str:
        return "_".join(filter(None, (self._acquisition_id, "simulated", barcode.name)))

    def _open_bam(self, path: Path, barcode: Barcode) -> pysam.AlignmentFile:
        """Unlike stand-alone Dorado, MinKNOW gives the barcode in the read group alone."""
        group = {"ID": self._read_group(barcode), "DS": f"runid={self._acquisition_id}", "PL": "ONT"}
        group |= {"PU": self._flow_cell.id, "LB": SAMPLE_ID}
        if barcode.name not in ("", UNCLASSIFIED):
            group |= {"SM": barcode.name, "al": barcode.alias}
        line = "\t".join(f"{key}:{value}" for key, value in group.items())
        header = pysam.AlignmentHeader.from_text(f"@HD\tVN:1.6\tSO:unknown\n@RG\t{line}\n")
        return pysam.AlignmentFile(str(path), "wb", header=header)

    def _write_signals(self) -> None:
        if self._signals:
            write_pod5(self._next_path(self.path / "pod5", "pod5"), self._signals)
            self._signals, self._signal_bytes = [], 0

    def _write_sample_sheet(self, path: Path) -> None:
        run = {
            "protocol_run_id": self._run_id,
            "position_id": self._position,
            "flow_cell_id": self._flow_cell.id,
            "sample_id": SAMPLE_ID,
            "experiment_id": EXPERIMENT,
            "flow_cell_product_code": self._flow_cell.product_code,
            "kit": self._flow_cell.kit_code,
        }
        rows = [run | {"barcode": name, "alias": alias} for name, alias in self.barcodes.values()] or [run]
        _append_csv(path, [rows[0], *(row.values() for row in rows)])


def _open_fastq(path: Path) -> gzip.GzipFile:
    file = gzip.GzipFile(path, "wb", compresslevel=1)
    file.flush()  # An empty file would pass for a finished one.
    return file


def _append_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    with path.open("a", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def _mean_qscore(quality: str) -> float:
    """The Phred score of the mean error probability, as basecallers define a read's quality."""
    scores = np.frombuffer(quality.encode(), np.uint8) - 33.0
    return float(-10 * np.log10(np.mean(10 ** (-scores / 10)))) if quality else 0.0
