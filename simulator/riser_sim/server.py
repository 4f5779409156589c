"""The gRPC server: a TLS port that can go down and come back, and values that clients watch."""

import queue
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

import grpc
from google.protobuf.message_factory import GetMessageClass

from riser_sim.security import Security

LOOPBACK = "127.0.0.1"
MAX_CALLS = 128

Context = grpc.ServicerContext
Value = TypeVar("Value")


class RefusalError(Exception):
    """Ends a call with a gRPC status."""

    def __init__(self, code: grpc.StatusCode, details: str) -> None:
        super().__init__(details)
        self.code = code


class _DaemonThreads(ThreadPoolExecutor):
    """Runs each call on a daemon thread. With a pool's own threads, an open stream would hang the exit."""

    def submit(self, work: Callable[..., Value], /, *args: Any, **kwargs: Any) -> Future[Value]:
        future: Future[Value] = Future()
        threading.Thread(target=lambda: future.set_result(work(*args, **kwargs)), daemon=True).start()
        return future


class Endpoint:
    """Serves a class of `services` on a free loopback port, which stays reserved across restarts."""

    def __init__(self, service: Any, security: Security, needs_token: bool) -> None:
        self._service, self._security, self._needs_token = service, security, needs_token
        self._handlers = [self._service_handler(module) for module in service.protos]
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

    def _service_handler(self, proto_module: Any) -> grpc.GenericRpcHandler:
        (descriptor,) = proto_module.DESCRIPTOR.services_by_name.values()
        served = [method for method in descriptor.methods if hasattr(self._service, method.name)]
        handlers = {method.name: self._method_handler(method) for method in served}
        return grpc.method_handlers_generic_handler(descriptor.full_name, handlers)

    def _method_handler(self, method: Any) -> Any:
        request_type, response_type = map(GetMessageClass, (method.input_type, method.output_type))

        def respond(request: Any, context: Context) -> Iterator[Any]:
            if (
                self._needs_token
                and ("local-auth", self._security.token) not in context.invocation_metadata()
            ):
                context.abort(grpc.StatusCode.UNAUTHENTICATED, "the local token is missing or out of date")
            try:
                answer = getattr(self._service, method.name)(request, context)
                for one in answer if method.server_streaming else [answer or {}]:
                    yield response_type(**one) if isinstance(one, dict) else one
            except RefusalError as refusal:
                context.abort(refusal.code, str(refusal))

        # On the wire, a single response is a stream of one.
        kind = "stream_stream" if method.client_streaming else "unary_stream"
        handler_of = getattr(grpc, f"{kind}_rpc_method_handler")
        return handler_of(respond, request_type.FromString, response_type.SerializeToString)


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
