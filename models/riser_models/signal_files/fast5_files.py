"""Reads FAST5, single-read and multi-read."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import vbz_h5py_plugin  # noqa: F401  Importing it registers the VBZ filter with HDF5.

from riser_models.signal_files.reads import Part, RunTags, SignalRead, row_parts

DAMAGE = (OSError, RuntimeError, ValueError, KeyError, ZeroDivisionError)


def split(path: Path, part_reads: int) -> list[Part]:
    with _open(path) as file:
        return row_parts(path, len(_group_names(file)), part_reads)


def read(part: Part, max_samples: int | None) -> Iterator[SignalRead]:
    runs: dict[str, RunTags] = {}
    with _open(part.path) as file:
        for raw_name, context_name in _group_names(file)[part.start : part.stop]:
            raw, context = file[raw_name], file[context_name]
            run = _value(context.attrs.get("run_id", context_name))
            if run not in runs:
                runs[run] = RunTags.from_tags(_tags(context, "tracking_id") | _tags(context, "context_tags"))
            channel = _tags(context, "channel_id")
            yield SignalRead(
                read_id=_value(raw.attrs["read_id"]),
                channel=int(channel["channel_number"]),
                start_sample=int(raw.attrs["start_time"]),
                kit=runs[run].kit,
                sample_rate_hz=float(channel["sampling_rate"]),
                offset=float(channel["offset"]),
                scale=float(channel["range"]) / float(channel["digitisation"]),
                adc=np.asarray(raw["Signal"][:max_samples], np.int16),
                synthetic=runs[run].synthetic,
            )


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
