"""gRPC plumbing: a TLS port that can go down and come back, and values that clients watch."""

import queue
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, Protocol, TypeVar

import grpc
from google.protobuf import message_factory

from riser_sim.security import Security

LOOPBACK = "127.0.0.1"
MAX_CALLS = 128
OPEN_TO_ALL = {
    f"minknow_api.manager.ManagerService.{method}"
    for method in (
        "get_version_info",
        "flow_cell_positions",
        "watch_flow_cell_positions",
        "local_authentication_token_path",
    )
}

Context = grpc.ServicerContext
Value = TypeVar("Value")


class RefusalError(Exception):
    """Ends a call with a gRPC status."""

    def __init__(self, code: grpc.StatusCode, details: str) -> None:
        super().__init__(details)
        self.code = code


class Service(Protocol):
    """Implements some of the methods of the one service in a generated module, under their own names."""

    protos: Any


class _DaemonThreads(ThreadPoolExecutor):
    """Python waits for a pool's own threads before it exits, so an open stream would hang the exit."""

    def submit(self, work: Callable[..., Value], /, *args: Any, **kwargs: Any) -> Future[Value]:
        future: Future[Value] = Future()
        threading.Thread(target=lambda: future.set_result(work(*args, **kwargs)), daemon=True).start()
        return future


class Endpoint:
    """A free loopback port. It stays reserved while the server is down, so a restart finds it again."""

    def __init__(self, services: Sequence[Service], security: Security) -> None:
        self._security = security
        self._handlers = [self._service_handler(service) for service in services]
        self._reservation = socket.socket()
        self._reservation.bind((LOOPBACK, 0))
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self.port: int = self._reservation.getsockname()[1]
        self._server: grpc.Server | None = None

    def start(self) -> None:
        if self._server is None:
            self._server = grpc.server(_DaemonThreads(), self._handlers, maximum_concurrent_rpcs=MAX_CALLS)
            self._server.add_secure_port(f"{LOOPBACK}:{self.port}", self._security.server_credentials)
            self._server.start()

    def stop(self, grace_seconds: float | None = None) -> None:
        if self._server:
            self._server.stop(grace_seconds).wait()
            self._server = None

    def close(self, grace_seconds: float | None = None) -> None:
        self.stop(grace_seconds)
        self._reservation.close()

    def _service_handler(self, service: Service) -> grpc.GenericRpcHandler:
        (descriptor,) = service.protos.DESCRIPTOR.services_by_name.values()
        handlers = {
            method.name: self._method_handler(method, getattr(service, method.name))
            for method in descriptor.methods
            if hasattr(service, method.name)
        }
        return grpc.method_handlers_generic_handler(descriptor.full_name, handlers)

    def _method_handler(self, method: Any, answer: Callable[[Any, Context], Any]) -> Any:
        def respond(request: Any, context: Context) -> Iterator[Any]:
            presented = ("local-auth", self._security.token) in context.invocation_metadata()
            if not presented and method.full_name not in OPEN_TO_ALL:
                context.abort(grpc.StatusCode.UNAUTHENTICATED, "the local token is missing or out of date")
            try:
                response = answer(request, context)
                yield from response if method.server_streaming else [response]
            except RefusalError as refusal:
                context.abort(refusal.code, str(refusal))

        # On the wire, a single response is a stream of one.
        handler: Any = (
            grpc.stream_stream_rpc_method_handler
            if method.client_streaming
            else grpc.unary_stream_rpc_method_handler
        )
        parse = message_factory.GetMessageClass(method.input_type).FromString
        return handler(respond, parse, lambda response: response.SerializeToString())


class Watched(Generic[Value]):
    """A value whose every change reaches each watching client, in order."""

    def __init__(self) -> None:
        self.value: Value | None = None
        self._watchers: list[queue.SimpleQueue[Value | None]] = []
        self._lock = threading.Lock()

    def set(self, value: Value) -> None:
        with self._lock:
            if value != self.value:
                self.value = value
                for watcher in self._watchers:
                    watcher.put(value)

    def watch(self, context: Context, skip_first: Callable[[Value], bool] | None = None) -> Iterator[Value]:
        """The present value, then each new one, until the call ends or `end_watches` is called."""
        changes: queue.SimpleQueue[Value | None] = queue.SimpleQueue()
        with self._lock:
            self._watchers.append(changes)
            if self.value is not None and not (skip_first and skip_first(self.value)):
                changes.put(self.value)
        try:
            if context.add_callback(lambda: changes.put(None)):
                while (value := changes.get()) is not None:
                    yield value
        finally:
            with self._lock:
                self._watchers.remove(changes)

    def end_watches(self) -> None:
        with self._lock:
            for watcher in self._watchers:
                watcher.put(None)
