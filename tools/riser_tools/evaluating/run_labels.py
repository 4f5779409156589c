"""Labels the first reads of a MinKNOW run for training: by their alignments, or by Dorado's barcodes."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from riser_models.errors import InputError
from riser_models.io.folders import POD5
from riser_models.io.skipping import from_each_file, warn
from riser_models.kits import Kit
from riser_models.labelling.barcodes import only_barcodes
from riser_models.playback import LIVE_SAMPLES
from riser_models.reference.aligning import GeneAligner, on_all_cores
from riser_models.reference.catalogue import Reference
from riser_models.signal_files import SignalRead, read_signals
from riser_tools.reporting.run_folder import RunFolder

ENOUGH_READS = 200_000
MIN_LABEL_READS = 30
MIN_BARCODE_SHARE = 0.002  # Dorado gives a few reads the barcodes of the kit that the pool lacks.


def class_labels(folder: RunFolder, reference: Reference) -> dict[str, str]:
    aligner = GeneAligner(reference.pieces())
    reads = folder.first_basecalls(ENOUGH_READS)
    hits = on_all_cores(lambda read: (read[0], aligner.best_hit(read[1].sequence)), reads)
    labels = {read_id: aligner.transcripts[hit.number].rna_class for read_id, hit in hits if hit}
    # RNA from between the mitochondrial genes is no class of its own.
    labels = {read_id: name for read_id, name in labels.items() if name not in ("", "mt_other")}
    if not labels:
        raise InputError(f"no read of {folder.folders[0]} aligns to a gene of {reference.name} with a class")
    return _without_scarce(labels, MIN_LABEL_READS)


def barcode_labels(folder: RunFolder, only: Sequence[str]) -> dict[str, str]:
    labels = {read_id: call.barcode for read_id, call in folder.first_basecalls(ENOUGH_READS) if call.barcode}
    if not labels:
        raise InputError(f"no basecall of {folder.folders[0]} has a barcode; switch barcoding on in MinKNOW")
    if not only:
        return _without_scarce(labels, max(MIN_LABEL_READS, MIN_BARCODE_SHARE * len(labels)))
    return only_barcodes(labels, only, "the run")


def signals_of(folder: RunFolder, read_ids: Collection[str], kit: Kit | None) -> Iterator[SignalRead]:
    """The signal of these reads. They are the run's earliest, so the search ends once a file has none."""
    if not (paths := folder.files(POD5)):
        raise InputError(f"{folder.folders[0]} holds no POD5 file yet; MinKNOW closes one each hour")
    # Each folder is searched apart, since pod5_pass, pod5_fail and each barcode number their own files.
    folders_with_reads: set[Path] = set()
    finished_folders: set[Path] = set()

    def read(path: Path) -> Iterator[SignalRead]:
        if path.parent in finished_folders:
            return
        found = False
        for signal in read_signals([path], LIVE_SAMPLES, kit):
            if signal.read_id in read_ids:
                found = True
                yield signal
        if found:
            folders_with_reads.add(path.parent)
        elif path.parent in folders_with_reads:
            finished_folders.add(path.parent)

    return from_each_file(paths, read)


def _without_scarce(labels: dict[str, str], min_reads: float) -> dict[str, str]:
    counts = Counter(labels.values())
    if scarce := [f"{name} ({count:,})" for name, count in sorted(counts.items()) if count < min_reads]:
        if len(counts) - len(scarce) < 2:
            raise InputError(
                f"too few reads of {', '.join(scarce)}; two labels need {min_reads:.0f} reads each"
            )
        warn(f"left out of the model, for too few reads: {', '.join(scarce)}")
    return {read_id: name for read_id, name in labels.items() if counts[name] >= min_reads}
