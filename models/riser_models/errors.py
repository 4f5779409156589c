"""The error that commands show as one line without a traceback, and a way to keep lists in it short."""

from collections.abc import Sequence


class InputError(Exception):
    """Something the user supplied cannot be used. The message names the cause."""


def first_few(names: Sequence[str], shown: int = 5) -> str:
    """The first names and a count of the rest, such as "ACTB, FTL and 98 more"."""
    return ", ".join(names[:shown]) + (f" and {len(names) - shown:,} more" if len(names) > shown else "")
