"""Makes a bundle of RISER's weight files, each of which is a binary network for one class."""

import re
from collections.abc import Sequence
from pathlib import Path

import torch

from riser_models.bundle import Bundle, load_bundle
from riser_models.errors import InputError
from riser_models.inference.manifest import Manifest, Validation
from riser_models.io.folders import find_files
from riser_models.io.outputs import whole_folder
from riser_models.kits import RNA002, Kit, identify_kit, kit_named
from riser_models.published.riser.networks import Cnn, bundle_window_networks
from riser_models.published.riser.preprocessing import Windowing

THRESHOLD = 0.9  # RISER's own.
RELEASED_NAME = re.compile(r"(?P<target>.+?)_model_(RNA00\d|R9\.4)", re.IGNORECASE)
# The share of each class's reads that was depleted in live runs, as RISER's authors report it.
PUBLISHED_DEPLETION = {"mRNA": 0.86, "mtRNA": 0.85, "globin": 0.93}


def import_riser(
    files: Sequence[Path], output: Path, kit: str | None = None, targets: Sequence[str] = ()
) -> Bundle:
    """`targets` names each file's class. It and the kit default to what the files' names say."""
    files = find_files(files, (".pth", ".pt"), "PyTorch weight", any_name=True)
    chemistry, classes = _kit_of(files, kit), _targets_of(files, targets)
    released = [name for path, name in zip(files, classes, strict=True) if _is_released(path, name)]
    manifest = Manifest(
        name=output.resolve().name,
        kit=chemistry.name,
        sample_rate_hz=chemistry.sample_rate_hz,
        organism="human" if len(released) == len(files) else "unknown",
        architecture="riser",
        classes=classes,
        combine="max",
        targets={name: (name,) for name in classes},
        default_thresholds={"careful": THRESHOLD, "balanced": THRESHOLD},
        trained_on=tuple(
            f"{path.name}: "
            + ("real RNA002 reads, by RISER's authors" if name in released else "unknown reads")
            for path, name in zip(files, classes, strict=True)
        ),
        # The RNA004 files are copies of the RNA002 ones, so the published runs say nothing of RNA004.
        validation=tuple(_published_evidence(name) for name in released if chemistry == RNA002),
    )
    with whole_folder(output) as folder:
        networks = [read_weights(path) for path in files]
        bundle_window_networks(networks, Windowing.as_released(chemistry), manifest, folder)
    return load_bundle(output)


def read_weights(path: Path) -> Cnn:
    """Load a weight file as plain tensors, and check that it holds exactly RISER's CNN."""
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged pickle can raise anything.
        raise InputError(
            f"{path} is not a plain PyTorch weight file: it is truncated, of another kind (such as a saved "
            "web page), or holds code, which is never run"
        ) from error
    with torch.device("meta"):
        network = Cnn()
    expected = network.state_dict()
    if not isinstance(state, dict):
        raise InputError(
            f"{path} is not RISER's network: it holds a {type(state).__name__}, not named weights"
        )
    for name, wanted in expected.items():
        found = state.get(name)
        if not isinstance(found, torch.Tensor) or found.shape != wanted.shape:
            raise InputError(
                f"{path} is not RISER's network: it has no {name} of shape {tuple(wanted.shape)}"
            )
        if not found.isfinite().all():
            raise InputError(f"{path} is damaged: {name} holds values that are not numbers")
    if extra := [name for name in state if name not in expected]:
        raise InputError(f"{path} is not RISER's network: it also has {extra[0]}")
    network.load_state_dict({name: tensor.float() for name, tensor in state.items()}, assign=True)
    return network.eval()


def _kit_of(files: Sequence[Path], chosen: str | None) -> Kit:
    if chosen:
        return kit_named(chosen)
    # RISER's first releases name only the pore, which was that of RNA002.
    kits = {
        identify_kit(path.name) or (RNA002 if RELEASED_NAME.match(path.name) else None): path
        for path in files
    }
    if None in kits:
        raise InputError(f"the name of {kits[None]} does not give its kit; give --kit")
    kit, *others = kits
    if kit is None or others:
        raise InputError(
            f"{' and '.join(map(str, kits.values()))} are for different kits; import them separately"
        )
    return kit


def _targets_of(files: Sequence[Path], chosen: Sequence[str]) -> tuple[str, ...]:
    if chosen and len(chosen) != len(files):
        raise InputError(f"give one --target for each file, in order: {len(files)}, not {len(chosen)}")
    spelling = {name.casefold(): name for name in PUBLISHED_DEPLETION}
    targets: dict[str, str] = {}
    for index, path in enumerate(files):
        name = chosen[index] if chosen else _named_target(path)
        if name is None:
            raise InputError(f"the name of {path} does not give its class; give --target")
        if not re.fullmatch(r"\w[\w.-]*", name) or name.casefold() == "none":
            raise InputError(f"{name!r} cannot name a class; give --target a word other than 'none'")
        if name.casefold() in targets:
            raise InputError(f"two files are for {name}; a bundle takes one network for each class")
        targets[name.casefold()] = spelling.get(name.casefold(), name)
    return tuple(targets.values())


def _named_target(path: Path) -> str | None:
    match = RELEASED_NAME.match(path.name)
    return match["target"] if match else None


def _is_released(path: Path, target: str) -> bool:
    return target in PUBLISHED_DEPLETION and (_named_target(path) or "").casefold() == target.casefold()


def _published_evidence(target: str) -> Validation:
    return Validation(
        target=target,
        signal="real",
        source="reported by RISER's authors for the file of this name; not measured here",
        target_reads=0,
        other_reads=0,
        figures={"depleted_live": PUBLISHED_DEPLETION[target]},
    )
