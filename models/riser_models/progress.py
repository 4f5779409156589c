"""Shows on a terminal that long work is going on."""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


@functools.cache
def error_console() -> "Console":
    """Displays can nest only if they share one console."""
    from rich.console import Console

    return Console(stderr=True)


@contextmanager
def busy(description: str) -> Iterator[None]:
    """A spinner and a clock, for work of unknown length. Any progress bar within appears below them."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn(description, markup=False), TimeElapsedColumn()
    with Progress(
        *columns, console=error_console(), transient=True, refresh_per_second=4, redirect_stdout=False
    ) as display:
        display.add_task("")
        yield
