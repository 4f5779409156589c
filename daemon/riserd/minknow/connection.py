"""Channels to MinKNOW: TLS, with the local token or a client certificate."""

import os
from pathlib import Path

import grpc
import minknow_api

from riser_models.errors import InputError
from riserd.settings import Settings

CALL_SECONDS = 10.0
CA_PLACES = (
    "/data/rpc-certs/minknow/ca.crt",
    "/var/lib/minknow/data/rpc-certs/minknow/ca.crt",
    "/Library/MinKNOW/data/rpc-certs/minknow/ca.crt",
    "/opt/ont/minknow/conf/rpc-certs/ca.crt",  # Up to MinKNOW Core 6.2.
)
OPTIONS = (
    ("grpc.ssl_target_name_override", "localhost"),  # The only name on MinKNOW's certificate.
    ("grpc.max_receive_message_length", 256 << 20),  # A second of a PromethION flow cell is 24 MB.
    ("grpc.use_local_subchannel_pool", 1),  # A new channel must not inherit an old one's back-off.
    ("grpc.enable_http_proxy", 0),
)


def find_ca(settings: Settings) -> Path:
    chosen = settings.minknow_ca or os.environ.get("MINKNOW_TRUSTED_CA")
    places = [Path(chosen)] if chosen else [Path(place) for place in CA_PLACES]
    for place in places:
        if place.is_file():
            return place
    raise InputError(
        f"MinKNOW's CA certificate is not at {' or '.join(map(str, places))}; "
        "set MINKNOW_TRUSTED_CA to its ca.crt"
    )


def open_channel(settings: Settings, port: int, with_token: bool = True) -> grpc.Channel:
    """Credentials are loaded afresh each time, because certificates and tokens change under us."""
    credentials = minknow_api.load_grpc_credentials(
        manager_port=settings.minknow_port,
        host=settings.minknow_host,
        ca_certificate=find_ca(settings).read_bytes(),
        environ=os.environ | ({} if with_token else {"MINKNOW_API_USE_LOCAL_TOKEN": "0"}),
    )
    return grpc.secure_channel(f"{settings.minknow_host}:{port}", credentials, OPTIONS)
