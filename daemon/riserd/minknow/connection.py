"""Channels to MinKNOW: TLS, with the local token or a client certificate."""

import os
import socket
from pathlib import Path

import grpc
import minknow_api
from minknow_api import manager_pb2, manager_pb2_grpc

from riser_models.errors import InputError
from riserd.settings import Settings

CALL_SECONDS = 10.0
CA_PATHS = (
    "/data/rpc-certs/minknow/ca.crt",
    "/var/lib/minknow/data/rpc-certs/minknow/ca.crt",
    "/Library/MinKNOW/data/rpc-certs/minknow/ca.crt",
    "/opt/ont/minknow/conf/rpc-certs/ca.crt",  # Up to MinKNOW Core 6.2.
)
LOOPBACK_NAMES = ("127.0.0.1", "::1", "[::1]", "localhost", "localhost.localdomain")
OPTIONS = (
    ("grpc.ssl_target_name_override", "localhost"),  # The only name on MinKNOW's certificate.
    ("grpc.max_receive_message_length", 256 << 20),  # A second of a PromethION flow cell is 24 MB.
    ("grpc.use_local_subchannel_pool", 1),  # A new channel must not inherit an old one's back-off.
    ("grpc.enable_http_proxy", 0),
)


def find_ca(settings: Settings) -> Path:
    chosen = settings.minknow_ca or os.environ.get("MINKNOW_TRUSTED_CA")
    paths = [Path(chosen)] if chosen else [Path(path) for path in CA_PATHS]
    for path in paths:
        if path.is_file():
            return path
    raise InputError(
        f"MinKNOW's CA certificate is not at {' or '.join(map(str, paths))}; "
        "set MINKNOW_TRUSTED_CA to its ca.crt"
    )


def open_channel(settings: Settings, port: int) -> grpc.Channel:
    """Connect to the manager or to a position. Credentials are read each time, since MinKNOW renews them."""
    credentials = minknow_api.load_grpc_credentials(
        ca_certificate=find_ca(settings).read_bytes(),
        # The library would ask for the token with no deadline, and so wait for ever on a hung manager.
        environ=os.environ | {"MINKNOW_API_USE_LOCAL_TOKEN": "0"},
    )
    # The calls that riserd makes to the manager need no token.
    if port != settings.minknow_port and _uses_local_token(settings.minknow_host):
        path = token_path(settings)
        if os.access(path, os.R_OK):
            token = grpc.metadata_call_credentials(minknow_api.LocalAuthTokenCredentials(path))
            credentials = grpc.composite_channel_credentials(credentials, token)
    return grpc.secure_channel(f"{settings.minknow_host}:{port}", credentials, OPTIONS)


def token_path(settings: Settings) -> str:
    """The file in which MinKNOW keeps the token for clients on its own host."""
    with open_channel(settings, settings.minknow_port) as channel:
        ask = manager_pb2_grpc.ManagerServiceStub(channel).local_authentication_token_path
        return str(ask(manager_pb2.LocalAuthenticationTokenPathRequest(), timeout=CALL_SECONDS).path)


def _uses_local_token(host: str) -> bool:
    """Follows minknow_api: the variable decides if it is set, and otherwise the host must be this machine."""
    if (override := os.environ.get("MINKNOW_API_USE_LOCAL_TOKEN")) is not None:
        return override.lower() not in ("", "0", "no")
    return host.lower() in LOOPBACK_NAMES or host.lower() in (
        socket.gethostname().lower(),
        socket.getfqdn().lower(),
    )
