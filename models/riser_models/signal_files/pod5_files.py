"""Reads POD5 straight from its Arrow tables, without the library's object for each read."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pod5
import pyarrow as pa
from pod5.api_utils import Pod5ApiException

from riser_models.arrays import Adc, Ints
from riser_models.io.repeats import Keys, keys_of_uuids
from riser_models.signal_files.reads import BadRead, Part, RunTags, SignalRead, row_parts

DAMAGE = (
    OSError,
    RuntimeError,
    ValueError,
    LookupError,
    TypeError,
    MemoryError,
    pa.ArrowException,
    Pod5ApiException,
)


def split(path: Path, part_reads: int) -> Iterator[tuple[Part, Keys]]:
    with pod5.Reader(path) as file:
        for batch in range(file.batch_count):
            read_ids = _checked(file.read_table.get_batch(batch))["read_id"]
            packed = getattr(read_ids, "storage", read_ids).buffers()[1]
            keys = keys_of_uuids(packed.to_pybytes()[: 16 * len(read_ids)] if packed else b"")
            yield from row_parts(path, keys, part_reads, batch)


def read(part: Part, max_samples: int | None) -> Iterator[SignalRead | BadRead]:
    # The file is mapped anew for each part, so that pages already read do not pile up in the process.
    with pod5.Reader(part.path) as file:
        runs = {
            run["acquisition_id"]: _describe(run)
            for run in _checked(file.run_info_table.read_all()).to_pylist()
        }
        signals = _Signals(file.signal_table)
        for read_id, channel, start, run, offset, scale, rows in _read_rows(file.read_table, part):
            tags, sample_rate_hz = runs[run]
            try:
                adc = signals.decode(rows, max_samples)
            except DAMAGE as error:
                yield BadRead(read_id, f"its signal is damaged ({error})")
                continue
            yield SignalRead(
                read_id,
                channel,
                start,
                tags.kit,
                sample_rate_hz,
                offset,
                scale,
                adc,
                tags.synthetic,
                tags.other_kit,
            )


def end_reasons(part: Part) -> list[tuple[str, str]]:
    """Each read's id and end reason, without touching its signal."""
    with pod5.Reader(part.path) as file:
        rows = file.read_table.get_batch(part.batch).slice(part.start, part.read_count)
        read_ids = map(_uuid_text, rows["read_id"].to_pylist())
        return list(zip(read_ids, rows["end_reason"].to_pylist(), strict=True))


def sample_counts(part: Part) -> Ints:
    with pod5.Reader(part.path) as file:
        rows = file.read_table.get_batch(part.batch).slice(part.start, part.read_count)
        return np.array(rows["num_samples"].to_pylist(), np.int64)


def _checked(table: Any) -> Any:
    """Arrow trusts the offsets in a file, and would crash on damaged ones."""
    table.validate(full=True)
    return table


def _describe(run: dict[str, Any]) -> tuple[RunTags, float]:
    tags = (
        dict(run["tracking_id"]) | dict(run["context_tags"]) | {name: run[name] for name in run if run[name]}
    )
    return RunTags.from_tags(tags), float(run["sample_rate"])


def _read_rows(table: pa.ipc.RecordBatchFileReader, part: Part) -> Iterator[tuple[Any, ...]]:
    rows = table.get_batch(part.batch).slice(part.start, part.read_count)
    channel = "channel_32bit" if "channel_32bit" in rows.column_names else "channel"
    names = (channel, "start", "run_info", "calibration_offset", "calibration_scale", "signal")
    # Through numpy, since Arrow would make an object of its own for each cell on the way.
    columns = (rows[name].to_numpy(zero_copy_only=False).tolist() for name in names)
    return zip(map(_uuid_text, rows["read_id"].to_pylist()), *columns, strict=True)


def _uuid_text(packed: bytes) -> str:
    digits = packed.hex()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


class _Signals:
    """The signal table, in which a read takes one row or more. Every batch but the last has one size."""

    def __init__(self, table: pa.ipc.RecordBatchFileReader) -> None:
        self._table = table
        self._batch_rows = table.get_batch(0).num_rows if table.num_record_batches else 0
        self._compressed = pa.types.is_large_binary(table.schema.field("signal").type)
        self._batches: dict[int, tuple[Any, list[int]]] = {}

    def decode(self, rows: Ints, max_samples: int | None) -> Adc:
        pieces, sample_count = [], 0
        for row in rows.tolist():
            pieces.append(self._decode_row(row))
            sample_count += len(pieces[-1])
            if max_samples is not None and sample_count >= max_samples:
                break
        whole = pieces[0] if len(pieces) == 1 else np.concatenate([np.empty(0, np.int16), *pieces])
        return whole if max_samples is None or sample_count <= max_samples else whole[:max_samples].copy()

    def _decode_row(self, row: int) -> Adc:
        index, within = divmod(row, self._batch_rows)
        if index not in self._batches:
            batch = _checked(self._table.get_batch(index))
            self._batches[index] = batch["signal"], batch["samples"].to_pylist()
        signal, sample_counts = self._batches[index]
        if not self._compressed:
            return np.array(signal[within].values, np.int16)
        packed = np.frombuffer(signal[within].as_buffer(), np.uint8)
        adc: Adc = pod5.vbz_decompress_signal(packed, sample_counts[within])
        return adc
