"""Serves the control API: on a Unix socket for its owner and group, and on TCP if that is asked for."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

import grpc
from grpc_reflection.v1alpha import reflection

from riser_models.errors import InputError
from riserd.api.access import AccessControl, tls_credentials
from riserd.locks import file_lock
from riserd.settings import Settings

MAX_REQUEST_BYTES = 256 << 10
MAX_METADATA_BYTES = 16 << 10
MAX_SOCKET_PATH_BYTES = 107
WORKERS = 64
MAX_CONCURRENT_REQUESTS = 256
OPTIONS = (
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.max_metadata_size", MAX_METADATA_BYTES),
    ("grpc.absolute_max_metadata_size", MAX_METADATA_BYTES),
    ("grpc.so_reuseport", 0),  # Otherwise two daemons could share a port and split its requests.
    ("grpc.keepalive_time_ms", 60_000),  # A laptop that was closed must not hold its streams for ever.
)

# Each service's full name, with a function that adds it to a server. That is called once for each server.
Services = Mapping[str, Callable[[grpc.Server], None]]


@contextmanager
def serve(services: Services, settings: Settings) -> Iterator[None]:
    """The two servers share no threads, so remote clients can never crowd out the workstation's."""
    socket = settings.socket_path
    with ExitStack() as stack:
        # gRPC would take over a socket that another daemon is serving.
        stack.enter_context(file_lock(socket.with_name(f"{socket.name}.lock"), f"the socket {socket}"))
        servers = [_on_tcp(services, settings)] if settings.tcp_address else []
        for server in (*servers, _on_socket(services, socket)):
            server.start()
            stack.callback(_stop, server)
        yield


def _on_socket(services: Services, socket: Path) -> grpc.Server:
    if len(os.fsencode(socket)) > MAX_SOCKET_PATH_BYTES:
        raise InputError(f"the path {socket} is too long for a socket; set RISER_SOCKET to a shorter one")
    if socket.exists() and not socket.is_socket():
        raise InputError(f"{socket} exists and is not a socket; set RISER_SOCKET to another path")
    server = _server(services)
    usual_umask = os.umask(0o117)  # With a chmod afterwards, anyone could connect in between.
    try:
        server.add_insecure_port(f"unix:{quote(str(socket))}")
    except RuntimeError as error:
        raise InputError(f"cannot listen on {socket}") from error
    finally:
        os.umask(usual_umask)
    return server


def _on_tcp(services: Services, settings: Settings) -> grpc.Server:
    server = _server(services, [AccessControl(settings)])
    try:
        server.add_secure_port(settings.tcp_address, tls_credentials(settings))
    except RuntimeError as error:
        raise InputError(f"cannot listen on {settings.tcp_address}; is the port in use?") from error
    return server


def _server(services: Services, interceptors: Sequence[AccessControl] = ()) -> grpc.Server:
    server = grpc.server(
        ThreadPoolExecutor(WORKERS, "control"),
        interceptors=list(interceptors),
        options=OPTIONS,
        maximum_concurrent_rpcs=MAX_CONCURRENT_REQUESTS,
    )
    for add_to in services.values():
        add_to(server)
    reflection.enable_server_reflection([*services, reflection.SERVICE_NAME], server)
    return server


def _stop(server: grpc.Server) -> None:
    server.stop(grace=1).wait()
