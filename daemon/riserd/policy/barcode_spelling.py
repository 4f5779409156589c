"""A barcode answers to the model's name for it, to Dorado's, and to its alias in the run's sample sheet."""

import re
from collections.abc import Mapping
from typing import TypeVar

from riser_models.errors import InputError
from riser_models.inference.barcodes import barcode_indices, barcode_names
from riser_models.inference.manifest import Manifest

DORADO_NAME = re.compile(r"(?:.*_)?barcode(\d{1,3})", re.IGNORECASE)  # It may begin with the kit's name.
Setting = TypeVar("Setting")


class BarcodeSpelling:
    def __init__(self, manifest: Manifest, aliases: Mapping[str, str]) -> None:
        """`aliases` has MinKNOW's name for each alias."""
        self._manifest = manifest
        self._names = barcode_names(manifest)
        self._aliases = {alias.casefold(): name for alias, name in aliases.items()}
        # Only a model that has Dorado's names has its barcodes. Another's bc_1 is not ONT's barcode01.
        self._by_number = {
            int(found[1]): name for name in self._names if (found := DORADO_NAME.fullmatch(name))
        }

    def of(self, settings: Mapping[str, Setting]) -> dict[str, Setting]:
        """The same settings under the model's names."""
        indices = barcode_indices(self._manifest, list(map(self._own_name, settings)))
        if twice := [self._names[index] for index in indices if indices.count(index) > 1]:
            raise InputError(f"the barcode {twice[0]} is named twice")
        return {self._names[index]: value for index, value in zip(indices, settings.values(), strict=True)}

    def _own_name(self, name: str) -> str:
        if name.casefold() in map(str.casefold, self._names):
            return name
        name = self._aliases.get(name.casefold(), name)
        found = DORADO_NAME.fullmatch(name)
        return self._by_number.get(int(found[1]), name) if found else name
