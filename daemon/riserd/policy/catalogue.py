"""The models that a policy may name: the shipped ones, and those in the configured folders."""

import hashlib
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from riser_models.bundle import MANIFEST_FILE, Bundle, default_bundle, load_bundle, shipped_names
from riser_models.errors import InputError
from riser_models.inference.manifest import Stored, Validation
from riser_models.io.outputs import whole_file
from riser_models.kits import Kit
from riserd.settings import Settings

MAX_EVIDENCE_ENTRIES = 2000


class Evidence(Stored):
    """The file of a model's results on this laboratory's own runs, oldest first."""

    format_version: Literal[1] = 1
    validation: tuple[Validation, ...]


def weights_digest(sha256: Mapping[str, str]) -> str:
    """Identifies a model by the checksums of its files. Its name and its evidence do not count."""
    return hashlib.sha256(repr(sorted(sha256.items())).encode()).hexdigest()


def _evidence_path(state_dir: Path, sha256: Mapping[str, str]) -> Path:
    return state_dir / "evidence" / f"{weights_digest(sha256)}.json"


def added_evidence(state_dir: Path, sha256: Mapping[str, str]) -> tuple[Validation, ...]:
    """The results that `Catalogue.add_evidence` has kept for a model, oldest first."""
    path = _evidence_path(state_dir, sha256)
    try:
        return Evidence.model_validate_json(path.read_bytes()).validation if path.exists() else ()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except ValidationError as error:
        raise InputError(f"{path} is damaged; remove it, and run riser validate again") from error


class Catalogue:
    """Reads from disk each time, so that a model that was added or replaced mid-run is seen."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.folders = (settings.state_dir / "models", *settings.model_dirs)
        self._adding_evidence = threading.Lock()

    def sources(self) -> dict[str, str | Path]:
        """Each name, with what `load_bundle` takes for it. A user's model wins over a shipped one."""
        folders = [
            manifest.parent for root in self.folders for manifest in sorted(root.glob(f"*/{MANIFEST_FILE}"))
        ]
        folders += [
            Path(path) for path in self._settings.default_models if Path(path, MANIFEST_FILE).exists()
        ]
        shipped: dict[str, str | Path] = {name: name for name in shipped_names()}
        return shipped | {folder.name: folder for folder in folders}

    def named(self, name: str) -> Bundle:
        sources = self.sources()
        if name not in sources:
            raise InputError(f"unknown model {name[:64]!r}; choose from {', '.join(sources)}")
        return self.with_evidence(load_bundle(sources[name]))

    def configured(self, name_or_path: str) -> Bundle:
        """Settings, unlike requests, may name any folder."""
        return self.with_evidence(load_bundle(self.sources().get(name_or_path, name_or_path)))

    def add_evidence(self, sha256: Mapping[str, str], entries: Sequence[Validation]) -> list[str]:
        """Keep these results for the models whose files have these checksums. Returns those models' names."""
        names = []
        for name, source in self.sources().items():
            with suppress(InputError):  # The list of models shows what is wrong with it.
                names += [name] * (load_bundle(source).manifest.sha256 == sha256)
        if not names:
            raise InputError("the daemon has no model with these checksums; its files may have changed")
        with self._adding_evidence:
            kept = [*added_evidence(self._settings.state_dir, sha256), *entries][-MAX_EVIDENCE_ENTRIES:]
            with whole_file(_evidence_path(self._settings.state_dir, sha256)) as staged:
                staged.write_text(Evidence(validation=tuple(kept)).model_dump_json(indent=1), "utf-8")
        return names

    def with_evidence(self, bundle: Bundle) -> Bundle:
        """The bundle with `add_evidence`'s results at the end of its manifest; itself if they are there."""
        manifest, added = bundle.manifest, added_evidence(self._settings.state_dir, bundle.manifest.sha256)
        validation = (*(entry for entry in manifest.validation if entry not in added), *added)
        if validation == manifest.validation:
            return bundle
        return replace(bundle, manifest=manifest.model_copy(update={"validation": validation}))

    def default_for(self, kit: Kit) -> Bundle:
        return self._configured_for(kit, "class") or self.named(default_bundle(kit).folder.name)

    def barcode_model_for(self, kit: Kit, synthetic_signal: bool) -> str:
        """The configured one, or else the user's only one. A barcode set is never guessed.

        So a shipped model of real barcodes must be named: other sets also call theirs bc_1, bc_2, ...
        """
        if configured := self._configured_for(kit, "barcode"):
            return configured.folder.name
        own: list[str] = []
        shipped: list[str] = []
        for name, source in self.sources().items():
            with suppress(InputError):  # The list of models shows what is wrong with it.
                bundle = load_bundle(source)
                if bundle.manifest.task != "barcode" or bundle.kit != kit:
                    continue
                if isinstance(source, Path):
                    own += [name] * (synthetic_signal or not bundle.manifest.synthetic)
                elif bundle.manifest.synthetic == synthetic_signal:
                    shipped.append(name)
        names = own or shipped
        if len(names) == 1 and (own or synthetic_signal):
            return names[0]
        advice = f"train a model on real reads of your barcodes, and put it in {self.folders[0]}"
        if not names:
            raise InputError(f"there is no model of real barcodes for {kit.name}; {advice}")
        raise InputError(
            f"say which barcodes are in the sample: --barcode-model {' or '.join(names)}; otherwise {advice}"
        )

    def _configured_for(self, kit: Kit, task: str) -> Bundle | None:
        bundles = map(self.configured, self._settings.default_models)
        return next((one for one in bundles if one.kit == kit and one.manifest.task == task), None)
