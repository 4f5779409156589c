"""Start-up settings. What may change during a run is policy, and is set through the control API."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator
from pydantic_settings import BaseSettings, NoDecode, PydanticBaseSettingsSource, SettingsConfigDict

from riser_models.errors import InputError
from riser_models.kits import identify_kit
from riser_protos.locations import SOCKET_NAME, USER_STATE_DIR

DEFAULT_READ_CLASSES = ("adapter", "strand", "unknown_positive")
Guard = Literal["organism", "signal_level", "ejecting_all", "pore_loss"]


def _split_at_commas(value: object) -> object:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


def _not_blank(value: object) -> object:
    if isinstance(value, str) and not value.strip():  # As a path it would mean the working folder.
        raise ValueError("give a path, or leave the setting out")
    return value


def _current_guard_name(name: object) -> object:
    """A settings file of 0.2.0 may name `foreign_rna`, the guard that `organism` replaced."""
    return "organism" if name == "foreign_rna" else name


def _kit_name(name: str) -> str:
    if not (kit := identify_kit(name)):
        raise ValueError("choose RNA002 or RNA004")
    return kit.name


Location = Annotated[
    Path, BeforeValidator(_not_blank), AfterValidator(lambda path: path.expanduser().absolute())
]
Names = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_at_commas)]
Locations = Annotated[tuple[Location, ...], NoDecode, BeforeValidator(_split_at_commas)]
Guards = Annotated[
    tuple[Annotated[Guard, BeforeValidator(_current_guard_name)], ...],
    NoDecode,
    BeforeValidator(_split_at_commas),
]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Settings(BaseSettings):
    """Each is described in docs/daemon.md."""

    model_config = SettingsConfigDict(env_prefix="RISER_", env_ignore_empty=True, extra="forbid", frozen=True)

    state_dir: Location = Path(USER_STATE_DIR)
    socket: Location | None = None
    minknow_host: str = "127.0.0.1"
    minknow_port: int = Field(9502, ge=1, le=65535)
    minknow_ca: Location | None = None
    positions: Names = ()
    kit: Annotated[str, AfterValidator(_kit_name)] | None = None
    reference: Locations = ()
    model_dirs: Locations = ()
    default_models: Names = ()
    threads: int = Field(1, ge=1, le=256)
    read_classes: Names = DEFAULT_READ_CLASSES
    max_age_seconds: Seconds | None = None
    max_missed_start_samples: int = Field(0, ge=0)
    deadline_seconds: Seconds = 2.0
    max_lag_seconds: Seconds = 5.0
    silence_seconds: Seconds = 30.0
    stall_seconds: Seconds = 10.0
    unblock_seconds: Seconds = 0.1
    min_free_disk_mb: int = Field(200, ge=0)
    guards: Guards = get_args(Guard)
    log_format: Literal["text", "json"] = "text"
    metrics_port: int | None = Field(None, ge=1, le=65535)
    tcp_address: str = ""
    tls_certificate: Location | None = None
    tls_key: Location | None = None
    token_file: Location | None = None
    read_only_token_file: Location | None = None
    tls_client_ca: Location | None = None
    tls_operators: Names = ()

    @model_validator(mode="after")
    def _require_secure_tcp(self) -> Self:
        if not self.tcp_address:
            return self
        address = re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", self.tcp_address)
        if not address or not 1 <= int(address[1]) <= 65535:
            raise ValueError(f"tcp_address must be HOST:PORT, not {self.tcp_address!r}")
        if not (self.tls_certificate and self.tls_key):
            raise ValueError("tcp_address needs tls_certificate and tls_key")
        if not (self.token_file or self.read_only_token_file or self.tls_client_ca):
            raise ValueError("tcp_address needs token_file, read_only_token_file or tls_client_ca")
        return self

    @property
    def socket_path(self) -> Path:
        return self.socket or self.state_dir / SOCKET_NAME

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings  # The environment overrides the file.


def load_settings(config: Path | None) -> Settings:
    try:
        return Settings(**(tomllib.loads(config.read_text("utf-8-sig")) if config else {}))
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise InputError(str(first["ctx"]["error"])) from error
        name = first["loc"][0]
        if first["type"] == "extra_forbidden":
            known = ", ".join(Settings.model_fields)
            raise InputError(f"{config}: unknown setting {name!r}; choose from {known}") from error
        raise InputError(f"setting {name} = {first['input']!r}: {first['msg']}") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{config} is not TOML in UTF-8: {error}") from error
