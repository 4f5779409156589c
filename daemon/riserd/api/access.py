"""Who may do what over TCP. On the Unix socket, its file permissions decide."""

import hmac
import re
import ssl
from collections.abc import Callable
from enum import IntEnum
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import grpc

from riser_models.errors import InputError
from riserd.settings import Settings

if TYPE_CHECKING:
    Handler = grpc.RpcMethodHandler[Any, Any]

MIN_TOKEN_LENGTH = 20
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


class Gate(grpc.ServerInterceptor):
    """Lets a call through if its token or its client certificate gives it the role that it needs."""

    def __init__(self, settings: Settings) -> None:
        files = {Role.READER: settings.read_only_token_file, Role.OPERATOR: settings.token_file}
        self._headers = {role: f"Bearer {_read_token(path)}".encode() for role, path in files.items() if path}
        if len(set(self._headers.values())) < len(self._headers):
            raise InputError(
                "token_file and read_only_token_file hold the same token, so readers could steer"
            )
        self._operators = {name.encode() for name in settings.tls_operators}

    def intercept_service(
        self, continuation: Callable[[Any], "Handler | None"], details: grpc.HandlerCallDetails
    ) -> "Handler | None":
        handler = continuation(details)
        if handler is None:
            return None
        needed = Role.READER if details.method in READ_ONLY_METHODS else Role.OPERATOR
        kind = "_".join(
            "stream" if s else "unary" for s in (handler.request_streaming, handler.response_streaming)
        )
        answer = getattr(handler, kind)

        @wraps(answer)
        def guarded(request: Any, context: grpc.ServicerContext, *more: Any) -> Any:
            role = self._role(context)
            if role == Role.NOBODY:
                context.abort(grpc.StatusCode.UNAUTHENTICATED, "the token is missing or wrong")
            if role < needed:
                context.abort(grpc.StatusCode.PERMISSION_DENIED, "this token or certificate may only read")
            return answer(request, context, *more)

        handler_of: Callable[..., Handler] = getattr(grpc, f"{kind}_rpc_method_handler")
        return handler_of(guarded, handler.request_deserializer, handler.response_serializer)

    def _role(self, context: grpc.ServicerContext) -> Role:
        presented = str(dict(context.invocation_metadata()).get("authorization", "")).encode()
        roles = [role for role, header in self._headers.items() if hmac.compare_digest(header, presented)]
        peer = context.auth_context()
        if "x509_pem_cert" in peer:  # TLS has checked it against tls_client_ca.
            named = self._operators.intersection(peer.get("x509_common_name", ()))
            roles.append(Role.OPERATOR if named else Role.READER)
        return max(roles, default=Role.NOBODY)


def tls_credentials(settings: Settings) -> grpc.ServerCredentials:
    certificate, key, client_ca = settings.tls_certificate, settings.tls_key, settings.tls_client_ca
    assert certificate and key
    pair = key.read_bytes(), certificate.read_bytes()
    authority = client_ca.read_bytes() if client_ca else None
    trial = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)  # gRPC would only say that it cannot listen.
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
