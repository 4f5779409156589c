"""Who may do what over TCP. On the Unix socket, its file permissions decide."""

import hmac
import re
import ssl
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from functools import wraps
from pathlib import Path
from typing import Any

import grpc

from riser_models.errors import InputError
from riserd.settings import Settings

MIN_TOKEN_LENGTH = 20
READERS_ONLY_READ = grpc.StatusCode.PERMISSION_DENIED, "this token or certificate may only read"
# Any other method is taken to change something, so a new one is closed to readers until it is listed.
READ_ONLY_METHODS = frozenset(
    {
        "/grpc.health.v1.Health/Check",
        "/grpc.health.v1.Health/Watch",
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
        "/riserd.v1.Control/GetHistory",
        "/riserd.v1.Control/GetPolicy",
        "/riserd.v1.Control/GetStatus",
        "/riserd.v1.Control/ListModels",
        "/riserd.v1.Doctor/Diagnose",
        "/riserd.v1.Monitor/Export",
        "/riserd.v1.Monitor/GetStats",
        "/riserd.v1.Monitor/ListRuns",
        "/riserd.v1.Monitor/StreamDecisions",
        "/riserd.v1.Monitor/StreamEvents",
        "/riserd.v1.Monitor/StreamStats",
    }
)


class Role(IntEnum):
    NOBODY = 0
    READER = 1
    OPERATOR = 2


class AccessControl(grpc.ServerInterceptor):
    """Lets a call through if its token or its client certificate gives it the role that it needs."""

    def __init__(self, settings: Settings) -> None:
        files = {Role.READER: settings.read_only_token_file, Role.OPERATOR: settings.token_file}
        self._headers = {role: f"Bearer {_read_token(path)}".encode() for role, path in files.items() if path}
        if len(set(self._headers.values())) < len(self._headers):
            raise InputError(
                "token_file and read_only_token_file hold the same token, so readers could change policies"
            )
        self._operators = {name.encode() for name in settings.tls_operators}
        # With a client CA, TLS itself has turned away everyone who has no certificate from it.
        self._role_without_token = Role.READER if settings.tls_client_ca else Role.NOBODY
        self._refusing_thread = ThreadPoolExecutor(1, "refuse")

    def intercept_service(self, continuation: Callable[[Any], Any], details: grpc.HandlerCallDetails) -> Any:
        """gRPC calls this before it gives the call a worker, so a caller without a token never holds one."""
        presented = str(dict(details.invocation_metadata).get("authorization", "")).encode()
        roles = [role for role, header in self._headers.items() if hmac.compare_digest(header, presented)]
        role = max(roles, default=self._role_without_token)
        if role == Role.NOBODY:
            return self._refusal(grpc.StatusCode.UNAUTHENTICATED, "the token is missing or wrong")
        handler = continuation(details)
        if handler is None or role == Role.OPERATOR or details.method in READ_ONLY_METHODS:
            return handler
        return self._for_named_operators(handler) if self._operators else self._refusal(*READERS_ONLY_READ)

    def _refusal(self, code: grpc.StatusCode, message: str) -> Any:
        """A handler of the streaming kind, because gRPC starts those without waiting for a request."""

        def refuse(requests: Any, context: grpc.ServicerContext) -> Any:
            context.abort(code, message)

        refuse.experimental_thread_pool = self._refusing_thread  # type: ignore[attr-defined]
        return grpc.stream_stream_rpc_method_handler(refuse)

    def _for_named_operators(self, handler: Any) -> Any:
        """The name on a client's certificate is known only once the call has a worker."""
        sides = handler.request_streaming, handler.response_streaming
        kind = "_".join("stream" if streaming else "unary" for streaming in sides)
        answer = getattr(handler, kind)

        @wraps(answer)
        def checked(request: Any, context: grpc.ServicerContext, *more: Any) -> Any:
            if self._operators.isdisjoint(context.auth_context().get("x509_common_name", ())):
                context.abort(*READERS_ONLY_READ)
            return answer(request, context, *more)

        return handler._replace(**{kind: checked})


def tls_credentials(settings: Settings) -> grpc.ServerCredentials:
    certificate, key, client_ca = settings.tls_certificate, settings.tls_key, settings.tls_client_ca
    assert certificate and key
    pair = key.read_bytes(), certificate.read_bytes()
    authority = client_ca.read_bytes() if client_ca else None
    trial = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)  # Try the files here, as gRPC names no cause.
    try:
        trial.load_cert_chain(certificate, key, password="")
        if client_ca:
            trial.load_verify_locations(client_ca)
    except ssl.SSLError as error:
        raise InputError(
            f"the TLS files must be PEM, and {key} the key of {certificate}, without a passphrase: {error}"
        ) from error
    return grpc.ssl_server_credentials([pair], authority, require_client_auth=bool(client_ca))


def _read_token(path: Path) -> str:
    if path.stat().st_mode & 0o007:
        raise InputError(f"any user of this machine can get at the token; run chmod o= {path}")
    token = path.read_text("utf-8-sig", errors="replace").strip()
    if not re.fullmatch(f"[!-~]{{{MIN_TOKEN_LENGTH},}}", token):
        raise InputError(
            f"{path} must hold one token of at least {MIN_TOKEN_LENGTH} ASCII characters; "
            "make one with openssl rand -hex 32"
        )
    return token
