"""Reads FAST5, single-read and multi-read."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import vbz_h5py_plugin  # noqa: F401  Importing it registers the VBZ filter with HDF5.

from riser_models.io.repeats import Keys, keys_of_ids
from riser_models.signal_files.reads import BadRead, Part, RunTags, SignalRead, row_parts

DAMAGE = (OSError, RuntimeError, ValueError, TypeError, KeyError, MemoryError, ZeroDivisionError)


def split(path: Path, part_reads: int) -> list[tuple[Part, Keys]]:
    with _open(path) as file:
        keys = keys_of_ids(_read_id(file, *names) for names in _group_names(file))
    return row_parts(path, keys, part_reads)


def read(part: Part, max_samples: int | None) -> Iterator[SignalRead | BadRead]:
    runs: dict[str, RunTags] = {}
    with _open(part.path) as file:
        for raw_name, context_name in _group_names(file)[part.start : part.stop]:
            try:
                yield _signal_read(file[raw_name], file[context_name], runs, max_samples)
            except DAMAGE as error:
                fault = f"it lacks its signal or calibration, or is damaged ({error})"
                yield BadRead(_read_id(file, raw_name, context_name), fault)


def _signal_read(
    raw: h5py.Group, context: h5py.Group, runs: dict[str, RunTags], max_samples: int | None
) -> SignalRead:
    run = _value(context.attrs.get("run_id", context.name))
    if run not in runs:
        runs[run] = RunTags.from_tags(_tags(context, "tracking_id") | _tags(context, "context_tags"))
    channel = _tags(context, "channel_id")
    return SignalRead(
        read_id=_value(raw.attrs.get("read_id")) or context.name.removeprefix("/read_"),
        channel=int(channel.get("channel_number") or 0),
        start_sample=int(raw.attrs.get("start_time", 0)),
        kit=runs[run].kit,
        sample_rate_hz=float(channel["sampling_rate"]),
        offset=float(channel["offset"]),
        scale=float(channel["range"]) / float(channel["digitisation"]),
        adc=np.asarray(raw["Signal"][:max_samples], np.int16),
        synthetic=runs[run].synthetic,
        other_kit=runs[run].other_kit,
    )


def _read_id(file: h5py.File, raw_name: str, context_name: str) -> str:
    if context_name.startswith("read_"):
        return context_name.removeprefix("read_")
    return str(_value(file[raw_name].attrs["read_id"]))


def _open(path: Path) -> h5py.File:
    return h5py.File(path, "r", locking=False)  # Network file systems often refuse locks.


def _group_names(file: h5py.File) -> list[tuple[str, str]]:
    """For each read: the group with its signal, and the group with its channel and run."""
    if "UniqueGlobalKey" in file:
        return [(f"Raw/Reads/{name}", "UniqueGlobalKey") for name in file["Raw/Reads"]]
    return [(f"{name}/Raw", name) for name in file if name.startswith("read_")]


def _tags(context: h5py.Group, name: str) -> dict[str, Any]:
    return {key: _value(value) for key, value in context[name].attrs.items()} if name in context else {}


def _value(attribute: Any) -> Any:
    return attribute.decode(errors="replace") if isinstance(attribute, bytes) else attribute
