"""Loads and saves bundles. A bundle is a folder that holds one model.

It has ONNX graphs, a manifest, calibrated thresholds, and a test read with the output expected for it (the
known answer).
"""

import hashlib
import importlib
import importlib.util
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from riser_models.arrays import Adc, Bools
from riser_models.bundle.known_answer import KNOWN_ANSWER_FILE, KnownAnswer, agree
from riser_models.bundle.seen_reads import SEEN_READS_FILE, were_seen
from riser_models.errors import InputError
from riser_models.inference.calling import Caller
from riser_models.inference.manifest import FORMAT_VERSION, Calibration, Manifest
from riser_models.inference.runtime import Runtime, cuda_obstacle
from riser_models.inference.step import Model
from riser_models.inference.targets import Target, resolve_target
from riser_models.io.outputs import whole_file
from riser_models.kits import Kit, kit_named

if TYPE_CHECKING:
    from riser_models.inference.matching.index import TargetIndex

SHIPPED_BUNDLES = Path(__file__).parents[1] / "bundles"
MANIFEST_FILE = "manifest.json"
CALIBRATION_FILE = "calibration.json"
CPU = Runtime()
PUBLISHED_ARCHITECTURES = ("riser", "deeplexicon")


@dataclass(frozen=True)
class Bundle:
    """A stored model. Get one with `load_bundle`; its graphs are not opened until `open_model`."""

    folder: Path
    manifest: Manifest
    calibration: Calibration

    @property
    def kit(self) -> Kit:
        return kit_named(self.manifest.kit)

    def require_chemistry(self, kit: Kit | None, sample_rate_hz: float, source: str) -> None:
        """Refuse signal that the model was not made for. `source` names that signal in the message."""
        if kit != self.kit:
            found = kit.name if kit else "not from a known direct RNA kit"
            raise InputError(f"model {self.manifest.name} is for {self.kit.name}, but {source} is {found}")
        if not self.kit.runs_at(sample_rate_hz):
            raise InputError(
                f"model {self.manifest.name} is for {self.manifest.sample_rate_hz} Hz, "
                f"but {source} is sampled at {sample_rate_hz:g} Hz"
            )

    def target(
        self,
        names: Sequence[str],
        preset: str = "careful",
        threshold: float | None = None,
        spare_other: bool = True,
        sequences: "TargetIndex | None" = None,
    ) -> Target:
        """The call rule and expected losses for these class names. See `resolve_target`."""
        return resolve_target(
            self.manifest, self.calibration, names, preset, threshold, spare_other, sequences
        )

    @property
    def records_seen_reads(self) -> bool:
        """Whether it lists the reads that it trained on. Imported models and those of format 1 do not."""
        return SEEN_READS_FILE in self.manifest.sha256

    def has_seen(self, read_ids: Iterable[str]) -> Bools:
        """Whether each read shaped the weights or thresholds. All False unless `records_seen_reads`."""
        return were_seen(self.folder, read_ids)

    def updated(self, **fields: object) -> "Bundle":
        """Save the bundle in its folder with these fields of its manifest changed."""
        return save_bundle(replace(self, manifest=self.manifest.model_copy(update=fields)))

    def open_model(self, slot_count: int, runtime: Runtime = CPU) -> Model:
        """Load the graphs for `slot_count` reads at once, and check that they give the known answer."""
        model = _build_model(self.folder, self.manifest, slot_count, runtime)
        if not KnownAnswer.load(self.folder).is_given_by(model):
            raise InputError(f"model {self.manifest.name} fails its known-answer check on {runtime.device}")
        return model

    def open_caller(
        self, slot_count: int, max_samples: int, runtime: Runtime = CPU, stop_early: bool = True
    ) -> Caller:
        model = self.open_model(slot_count, runtime)
        return Caller(model, len(self.manifest.classes), max_samples, stop_early)

    def enable_matching(self, caller: Caller) -> None:
        """Let one of this bundle's callers take rules with sequences. The first call can take seconds."""
        if not caller.model.finds_transcript_start:
            raise InputError(
                f"model {self.manifest.name} cannot be used with genes or sequences, since it does not find "
                f"where a transcript starts; use human-{self.kit.name.lower()}, whatever the species"
            )
        if not caller.matcher:
            from riser_models.inference.matching.matcher import Matcher  # This loads numba.

            caller.matcher = Matcher(self.kit, len(caller.call))

    def best_runtime(self, threads: int = 1) -> Runtime:
        """CUDA if this bundle gives its known answer there; otherwise the CPU, with the reason."""
        obstacle = cuda_obstacle()
        if obstacle is None:
            cuda = Runtime("cuda", "the model gave its known answer on CUDA", threads)
            try:
                self.require_same_as_cpu(cuda)
            except Exception as error:  # ONNX Runtime's errors have no narrower common base.
                obstacle = f"CUDA failed: {error}"
            else:
                return cuda
        return Runtime("cpu", obstacle, threads)

    def require_same_as_cpu(self, runtime: Runtime) -> None:
        """Check that `runtime` keeps state between chunks. The known answer is only one chunk."""
        known = KnownAnswer.load(self.folder)
        expected, found = (known.replay_in_chunks(self.open_model(2, each)) for each in (CPU, runtime))
        if not agree(found, expected):
            raise InputError(
                f"model {self.manifest.name} mishandles state between chunks on {runtime.device}"
            )


def shipped_names() -> list[str]:
    return sorted(path.parent.name for path in SHIPPED_BUNDLES.glob(f"*/{MANIFEST_FILE}"))


def default_bundle(kit: Kit) -> Bundle:
    return load_bundle(f"human-{kit.name.lower()}")


def load_bundle(name_or_path: str | Path) -> Bundle:
    """Read a shipped bundle by its name, or any bundle by its folder, and check that it is undamaged."""
    shipped = isinstance(name_or_path, str) and name_or_path.lower() in shipped_names()
    folder = SHIPPED_BUNDLES / str(name_or_path).lower() if shipped else Path(name_or_path)
    if not (folder / MANIFEST_FILE).is_file():
        raise InputError(
            f"{name_or_path} is neither a folder with a {MANIFEST_FILE} "
            f"nor a shipped model ({', '.join(shipped_names())})"
        )
    try:
        manifest = _read_manifest(folder)
        for name in {CALIBRATION_FILE, KNOWN_ANSWER_FILE, *manifest.sha256}:
            if _digest(folder / name) != manifest.sha256.get(name):
                raise ValueError(f"{name} does not match its checksum")
        calibration = Calibration.model_validate_json((folder / CALIBRATION_FILE).read_bytes())
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        raise InputError(f"bundle {folder} is damaged: {field}: {first['msg']}") from error
    except (OSError, ValueError) as error:
        raise InputError(f"bundle {folder} is damaged: {error}") from error
    return Bundle(folder, manifest, calibration)


def export_bundle(folder: Path, manifest: Manifest, adc: Adc, offset: float, scale: float) -> Bundle:
    """Complete a folder of ONNX graphs as a bundle, with this read as the input of its known answer.

    The read is stored in the bundle, so it should be a synthetic one.
    """
    KnownAnswer.of(_build_model(folder, manifest, 1, CPU), adc, offset, scale).save(folder)
    return save_bundle(Bundle(folder, manifest, Calibration()))


def save_bundle(bundle: Bundle) -> Bundle:
    """Write a bundle's calibration and manifest, with fresh checksums."""
    (bundle.folder / CALIBRATION_FILE).write_text(bundle.calibration.model_dump_json() + "\n", "utf-8")
    files = sorted(path for path in bundle.folder.iterdir() if path.suffix in (".onnx", ".npz"))
    digests = {path.name: _digest(path) for path in (*files, bundle.folder / CALIBRATION_FILE)}
    manifest = bundle.manifest.model_copy(update={"sha256": digests})
    with whole_file(bundle.folder / MANIFEST_FILE) as staged:
        staged.write_text(manifest.model_dump_json(indent=2) + "\n", "utf-8")
    return load_bundle(bundle.folder)


def _read_manifest(folder: Path) -> Manifest:
    fields = json.loads((folder / MANIFEST_FILE).read_bytes())
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"bundle {folder} has format {version}; upgrade riserd to open it")
    return Manifest.model_validate(fields)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _build_model(folder: Path, manifest: Manifest, slot_count: int, runtime: Runtime) -> Model:
    """Architectures are plug-ins, found by name, so that only the one in use is imported."""
    name = manifest.architecture
    published = name in PUBLISHED_ARCHITECTURES
    module = (
        f"riser_models.published.{name}.model"
        if published
        else f"riser_models.inference.architectures.{name}"
    )
    if importlib.util.find_spec(module) is None:
        raise InputError(f"bundle {folder} has the unknown architecture {name!r}")
    model: Model = importlib.import_module(module).build(folder, manifest, slot_count, runtime)
    return model
