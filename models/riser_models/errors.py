"""The error that commands show as one line, without a traceback, and lists short enough for that line."""

from collections.abc import Sequence


class InputError(Exception):
    """Something the user supplied cannot be used. The message names the cause."""


def first_few(names: Sequence[str], shown: int = 5) -> str:
    """Such as "ACTB, FTL and 98 more"."""
    return ", ".join(names[:shown]) + (f" and {len(names) - shown:,} more" if len(names) > shown else "")
