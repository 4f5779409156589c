"""Saves matplotlib figures. Importing this also sets the style that they share."""

import io
from pathlib import Path

import matplotlib
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from riser_models.errors import InputError
from riser_models.io.outputs import require_replaceable, whole_file

matplotlib.rcParams.update({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False})
PROBABILITY_RANGE = (-0.03, 1.03)


def require_savable(path: Path) -> None:
    """Raise now if `save` would, so that no long work is wasted."""
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"cannot tell what kind of picture {path} is; end its name in .png, .svg or .pdf")
    if path.exists():
        Figure((1, 1)).savefig(blank := io.BytesIO(), format=path.suffix[1:])
        require_replaceable(path, blank.getvalue())


def save(figure: Figure, path: Path) -> None:
    with whole_file(path) as staged:
        figure.savefig(staged, format=path.suffix[1:], dpi=130)
