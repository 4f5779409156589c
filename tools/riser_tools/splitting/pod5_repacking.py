"""POD5, through the library's repacker, which copies compressed signal and every field of a read."""

import errno
import os
import shutil
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from pathlib import Path

import numpy as np
import pod5
import pod5.repack

from riser_models.arrays import Bools
from riser_models.errors import InputError
from riser_models.signal_files import Part, split_inputs
from riser_models.signal_files.pod5_files import DAMAGE, end_reasons, sample_counts
from riser_models.signal_files.pod5_writer import SOFTWARE
from riser_tools.splitting.columns import keys_of
from riser_tools.splitting.routing import Router
from riser_tools.splitting.splitter import Outcome, Records, Splitter

POLL_SECONDS = 0.001
# The POD5 library hangs for ever if a write fails. So an output is begun only if its estimated size fits on
# the disk, with these margins. If other files then fill the disk, writing stops at MIN_FREE_BYTES.
SIZE_MARGIN, SIZE_MARGIN_BYTES = 1.05, 2**16
MIN_FREE_BYTES = 2**28
_REPEATED = -1


class Pod5Splitter(Splitter):
    """Nothing can be appended to a POD5 file, so a task is one whole output, written in place."""

    suffix = ".pod5"

    def __init__(self, paths: Sequence[Path], router: Router, path_of: Callable[[str], Path]) -> None:
        self._router, self._path_of = router, path_of
        self._outputs = {
            part: router.route(keys_of(read_id.encode() for read_id, _ in end_reasons(part))).astype(np.int32)
            for part in split_inputs(paths)
        }
        for part, outputs in self._outputs.items():
            outputs[list(part.repeats)] = _REPEATED
        self._estimated_bytes = _estimate_sizes(self._outputs)

    def tasks(self) -> Iterator[int]:
        used = {output for each in self._outputs.values() for output in np.unique(each).tolist()}
        return iter(sorted(used - {_REPEATED}))

    def split(self, output: int, wanted: Bools | None = None) -> Outcome:
        path = self._path_of(self._router.stem_of(output) + self.suffix)
        try:
            copied = self._write(output, path)
        except RuntimeError as error:  # How the library reports that it cannot start or end a file.
            raise OSError(errno.ENOSPC, f"the disk may be full ({error})") from error
        return Outcome(output, {output: Records(copied, b"")}, np.empty(0, np.uint64))

    def _write(self, output: int, path: Path) -> int:
        needed_bytes = int(SIZE_MARGIN * self._estimated_bytes[output]) + SIZE_MARGIN_BYTES
        with tempfile.TemporaryFile(dir=path.parent) as trial:
            os.posix_fallocate(trial.fileno(), 0, needed_bytes)  # Unlike the free space, this heeds quotas.
        repacker = pod5.repack.Repacker()
        with pod5.Writer(path, SOFTWARE) as writer:
            target = repacker.add_output(writer, check_duplicate_read_ids=False)
            try:
                for part, outputs in self._outputs.items():
                    if self.stopped:
                        raise CancelledError
                    if len(rows := part.start + np.flatnonzero(outputs == output)):
                        remaining_bytes = needed_bytes - path.stat().st_size
                        if shutil.disk_usage(path).free < min(remaining_bytes, MIN_FREE_BYTES):
                            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                        _copy(repacker, target, part, rows)
            finally:
                repacker.set_output_finished(target)
                while not repacker.is_complete:
                    time.sleep(POLL_SECONDS)
                repacker.finish()
        with pod5.Reader(writer.path) as written:
            copied = written.num_reads
        if copied != sum(np.count_nonzero(outputs == output) for outputs in self._outputs.values()):
            raise OSError(f"the POD5 library did not copy every read to {writer.path.name}")
        return int(copied)


def _estimate_sizes(outputs: Mapping[Part, np.ndarray]) -> dict[int, float]:
    """The bytes of each output, if each input file is shared out by the lengths of its reads."""
    samples: dict[Path, Counter[int]] = defaultdict(Counter)
    for part, of_reads in outputs.items():
        for output, count in zip(of_reads.tolist(), sample_counts(part).tolist(), strict=True):
            samples[part.path][output] += count + 1
    sizes: dict[int, float] = defaultdict(float)
    for path, by_output in samples.items():
        for output, count in by_output.items():
            sizes[output] += path.stat().st_size * count / by_output.total()
    return sizes


def _copy(repacker: pod5.repack.Repacker, target: object, part: Part, rows: np.ndarray) -> None:
    """Rows are chosen by number, not by id, so that one read is copied where a file has an id twice."""
    try:
        with pod5.Reader(part.path) as file:
            counts = np.zeros(file.batch_count, np.uint32)
            counts[part.batch] = len(rows)
            repacker._repacker.add_selected_reads_to_output(
                target, file.inner_file_reader, counts, rows.astype(np.uint32)
            )
        # Wait until the repacker has closed the file, so that memory holds the signal of one part only.
        while not repacker.is_complete and repacker.currently_open_file_reader_count:
            time.sleep(POLL_SECONDS)
    except DAMAGE as error:
        raise InputError(f"cannot copy the reads of {part.path}: {error}") from error
