"""Calls and streams to a daemon, over its Unix socket or over TCP with TLS."""

import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, Self, TypeVar
from urllib.parse import quote

import grpc

from riser_protos.locations import SOCKET_NAME, SYSTEM_SOCKET, USER_STATE_DIR
from riser_protos.v1.control_pb2_grpc import ControlStub
from riser_protos.v1.monitor_pb2_grpc import MonitorStub
from riserctl.errors import Conflict, Refused, RiserError, Unreachable

TCP = "tcp://"
OPTIONS = (
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),  # Find a restarted daemon at once.
    ("grpc.max_reconnect_backoff_ms", 200),
    ("grpc.enable_http_proxy", 0),
)
REFUSALS = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
)
OptionalPath = str | os.PathLike[str] | None
Reply = TypeVar("Reply")


class Credentials(NamedTuple):
    """Files for a `tcp://HOST:PORT` address. Without `ca`, the public authorities are trusted."""

    ca: OptionalPath = None
    token_file: OptionalPath = None
    certificate: OptionalPath = None
    key: OptionalPath = None

    @classmethod
    def from_environment(cls) -> Self:
        """From RISERCTL_CA, RISERCTL_TOKEN_FILE, RISERCTL_CERTIFICATE and RISERCTL_KEY."""
        return cls(*(os.environ.get(f"RISERCTL_{name.upper()}") for name in cls._fields))


class Connection:
    """Makes calls with a timeout, and turns gRPC's errors into those of `riserctl.errors`."""

    def __init__(
        self,
        address: OptionalPath = None,
        position: str = "",
        timeout_seconds: float = 30,
        credentials: Credentials | None = None,
    ) -> None:
        self.address = os.fspath(address or default_address()).removeprefix("unix://").removeprefix("unix:")
        self.position = position
        self.timeout_seconds = timeout_seconds
        self._channel = open_channel(self.address, credentials)
        self._control, self._monitor = ControlStub(self._channel), MonitorStub(self._channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def _call(self, method: Callable[..., Reply], request: object, timeout_factor: float = 1) -> Reply:
        try:
            return method(request, timeout=self.timeout_seconds * timeout_factor)
        except grpc.RpcError as error:
            raise self._explain(error, timeout_factor) from None

    def _explain(self, error: grpc.RpcError, timeout_factor: float = 1) -> RiserError:
        code, details, address = error.code(), error.details() or "", self.address
        if code == grpc.StatusCode.ABORTED:
            return Conflict(details)
        if code in REFUSALS:
            return Refused(details)
        if code == grpc.StatusCode.DEADLINE_EXCEEDED:
            return Unreachable(
                f"riserd at {address} gave no answer in {self.timeout_seconds * timeout_factor:g} s"
            )
        if code != grpc.StatusCode.UNAVAILABLE:
            return RiserError(f"riserd failed ({code.name}): {details}")
        if address.startswith(TCP):
            advice = "check tcp_address, the CA and any certificate"
            return Unreachable(f"cannot reach riserd at {address}; {advice}: {details}")
        if "Permission denied" in details:
            return Unreachable(
                f"no permission to use {address}; join the group that owns it, and log in again"
            )
        return Unreachable(f"no riserd answers at {address}; start it, or set RISER_SOCKET or --address")


class Subscription(Generic[Reply]):
    """A stream from the daemon, for a `with` block. It yields everything that happens after it was made.

    Iterating ends when it is closed or its time is up, and raises Unreachable if the daemon stops or hangs.
    """

    def __init__(
        self,
        call: Any,
        explain: Callable[[grpc.RpcError], RiserError],
        max_silence_seconds: float,
        has_content: Callable[[Reply], object] = bool,
    ) -> None:
        self._call = call
        self._explain = explain
        self._max_silence_seconds = max_silence_seconds
        self._has_content = has_content  # Tells a message to yield from a heartbeat.
        self._timed_out = self._closed = False
        self._first = self._receive()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Reply]:
        return self

    def __next__(self) -> Reply:
        message, self._first = self._first or self._receive(), None
        while message is not None and not self._has_content(message):
            message = self._receive()
        if message is None:
            raise StopIteration
        return message

    def close(self) -> None:
        """Any thread may call it."""
        self._closed = True
        self._call.cancel()

    def _receive(self) -> Reply | None:
        watchdog = threading.Timer(self._max_silence_seconds, self._time_out)
        watchdog.daemon = True
        watchdog.start()
        try:
            return next(self._call, None)
        except grpc.RpcError as error:
            if self._timed_out:
                raise Unreachable(f"riserd has sent nothing for {self._max_silence_seconds:g} s") from None
            if self._closed or error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                return None
            if error.code() == grpc.StatusCode.CANCELLED:
                raise Unreachable("the stream was cut off, as riserd or this client was stopped") from None
            raise self._explain(error) from None
        except BaseException:
            self.close()  # The daemon serves few streams, so an interrupted notebook cell must free its one.
            raise
        finally:
            watchdog.cancel()

    def _time_out(self) -> None:
        self._timed_out = True
        self._call.cancel()


def default_address() -> str:
    """RISER_SOCKET; or else the socket of this user's own daemon, or of the system's."""
    if socket := os.environ.get("RISER_SOCKET"):
        return socket
    if state_dir := os.environ.get("RISER_STATE_DIR"):
        return f"{state_dir}/{SOCKET_NAME}"
    own = f"{USER_STATE_DIR}/{SOCKET_NAME}"
    # Outside the service's group only the socket's folder can be seen, and the error should say so.
    service_runs = os.access(os.path.dirname(SYSTEM_SOCKET), os.F_OK)  # noqa: PTH120 (pathlib is slow to import)
    return SYSTEM_SOCKET if service_runs and not os.access(own, os.F_OK) else own


def open_channel(address: str, credentials: Credentials | None) -> grpc.Channel:
    if not address.startswith(TCP):
        return grpc.insecure_channel(f"unix:{quote(address)}", OPTIONS)
    paths = credentials or Credentials.from_environment()
    ca, token, certificate, key = (read_file(path, Unreachable) if path else None for path in paths)
    if (certificate is None) != (key is None):
        raise Unreachable("a client certificate and its key go together; give both or neither")
    secured = grpc.ssl_channel_credentials(ca, key, certificate)
    if token:
        bearer = grpc.access_token_call_credentials(token.decode("utf-8-sig", "replace").strip())
        secured = grpc.composite_channel_credentials(secured, bearer)
    return grpc.secure_channel(address.removeprefix(TCP), secured, OPTIONS)


def read_file(path: str | os.PathLike[str], failure: type[RiserError], max_bytes: int = -1) -> bytes:
    try:
        with open(path, "rb") as file:  # noqa: PTH123 (pathlib is slow to import)
            return file.read(max_bytes)
    except OSError as error:
        raise failure(f"cannot read {path}: {error.strerror}") from None
