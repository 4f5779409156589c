"""The models that a policy may name: the shipped ones, and those in the configured folders."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from riser_models.bundle import MANIFEST_FILE, Bundle, default_bundle, load_bundle, shipped_names
from riser_models.errors import InputError
from riser_models.kits import Kit
from riserd.settings import Settings


def weights_digest(sha256: Mapping[str, str]) -> str:
    """Identifies a model by the checksums of its files. Its name and its evidence do not count."""
    return hashlib.sha256(repr(sorted(sha256.items())).encode()).hexdigest()


class Catalogue:
    """Reads from disk each time, so that a model that was added or replaced mid-run is seen."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def sources(self) -> dict[str, str | Path]:
        """Each name, with what `load_bundle` takes for it. A user's model replaces a shipped namesake."""
        folders = [
            manifest.parent
            for root in self._settings.model_dirs
            for manifest in sorted(root.glob(f"*/{MANIFEST_FILE}"))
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
        return load_bundle(sources[name])

    def configured(self, name_or_path: str) -> Bundle:
        """Settings, unlike requests, may name any folder."""
        return load_bundle(self.sources().get(name_or_path, name_or_path))

    def default_for(self, kit: Kit) -> Bundle:
        return self._configured_for(kit, "class") or self.named(default_bundle(kit).folder.name)

    def barcode_model_for(self, kit: Kit, synthetic_signal: bool) -> str:
        """The configured one, or else the only one that suits. A barcode set is never guessed."""
        if configured := self._configured_for(kit, "barcode"):
            return configured.folder.name
        usable: list[str] = []
        synthetic: list[str] = []
        sources = self.sources()
        for name, source in sources.items():
            with suppress(InputError):  # The list of models shows what is wrong with it.
                bundle = load_bundle(source)
                if bundle.manifest.task == "barcode" and bundle.kit == kit:
                    (synthetic if bundle.manifest.synthetic and not synthetic_signal else usable).append(name)
        own = [name for name in usable if isinstance(sources[name], Path)]
        # A synthetic model will be refused, but with a message that tells the user what to do.
        names = own or usable or synthetic[:1]
        if len(names) == 1:
            return names[0]
        if names:
            raise InputError(f"say which barcodes are in the sample: --barcode-model {' or '.join(names)}")
        raise InputError(f"there is no barcode model for {kit.name}; put one in the daemon's model_dirs")

    def _configured_for(self, kit: Kit, task: str) -> Bundle | None:
        bundles = map(self.configured, self._settings.default_models)
        return next((one for one in bundles if one.kit == kit and one.manifest.task == task), None)
