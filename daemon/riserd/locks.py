"""Locks against a second daemon. The kernel frees them however their holder dies."""

import fcntl
import hashlib
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from riser_models.errors import InputError


@contextmanager
def file_lock(path: Path, resource_name: str) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another riserd is using {resource_name}") from None
        yield


@contextmanager
def position_lock(host: str, manager_port: int, position: str) -> Iterator[None]:
    """Keep other daemons on this machine off a position, whatever their user and state folder."""
    identity = f"{socket.gethostbyname(host)}:{manager_port}/{position}"
    name = f"riserd-{hashlib.sha256(identity.encode()).hexdigest()[:32]}"
    if sys.platform == "linux":  # An abstract socket's name is seen from a service's private /tmp too.
        with socket.socket(socket.AF_UNIX) as claim:
            try:
                claim.bind(f"\0{name}")
            except OSError:
                raise InputError(f"another riserd is using position {position}") from None
            yield
    else:
        with file_lock(Path(tempfile.gettempdir(), name), f"position {position}"):
            yield
