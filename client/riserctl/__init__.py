"""The Python client of riserd, and the `riserctl` command."""

from importlib import import_module
from typing import TYPE_CHECKING

from riserctl.errors import Conflict, Refused, RiserError, RunEnded, Unreachable, WaitTimedOut

__all__ = [
    "Client",
    "Conflict",
    "Credentials",
    "Refused",
    "RiserError",
    "RunEnded",
    "Unreachable",
    "WaitTimedOut",
    "as_dict",
]

if TYPE_CHECKING:
    from riserctl.client import Client
    from riserctl.connection import Credentials
    from riserctl.text import as_dict
else:

    def __getattr__(name: str) -> object:
        """Import gRPC on first use, so that the command can handle a Ctrl-C that comes during that import."""
        modules = {"Client": "client", "Credentials": "connection", "as_dict": "text"}
        if name not in modules:
            raise AttributeError(f"module 'riserctl' has no attribute {name!r}")
        return getattr(import_module(f"riserctl.{modules[name]}"), name)
