"""Shows on a terminal that long work is going on."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.console import Console

Item = TypeVar("Item")
ITEMS_BETWEEN_UPDATES = 100


@functools.cache
def error_console() -> "Console":
    """The one console of all spinners and bars, which can nest only if they share it."""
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


@contextmanager
def progress_bar(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each amount of work done. It starts no thread, so forking stays safe."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=error_console(), auto_refresh=False, transient=True) as bar:
        task = bar.add_task(description, total=total)
        yield lambda amount: bar.update(task, advance=amount, refresh=True)


def counted(description: str, items: Iterable[Item], total: int | None = None) -> Iterator[Item]:
    """The items, with a progress bar that follows their use."""
    with progress_bar(description, total) as advance:
        for number, item in enumerate(items, 1):
            yield item
            if number % ITEMS_BETWEEN_UPDATES == 0:
                advance(ITEMS_BETWEEN_UPDATES)
