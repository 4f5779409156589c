"""The Doctor service: checks each layer in turn, and gives the fix for the first that fails."""

import os
import shutil
from collections.abc import Iterator

import grpc

from riser_models.errors import InputError
from riser_models.inference.runtime import cuda_obstacle
from riser_protos.v1 import control_pb2, doctor_pb2_grpc
from riser_protos.v1.doctor_pb2 import Check, DiagnoseRequest, Diagnosis
from riserd.api.shared import DaemonView, refusals
from riserd.minknow.connection import find_ca
from riserd.minknow.manager import ManagerInfo, RunSetup, inspect_manager, inspect_position
from riserd.policy.catalogue import Catalogue
from riserd.retry import explain
from riserd.settings import Settings

MINKNOW_MAJOR_VERSION = 6
LONGEST_CHUNK_SECONDS = 4.0  # Half of the shortest age limit: hardly a call would come in time.
ADVISED_FREE_GB = 10
FAILED = "failed"


class DoctorService(doctor_pb2_grpc.DoctorServicer):
    def __init__(self, daemon: DaemonView) -> None:
        self._daemon = daemon

    def Diagnose(self, request: DiagnoseRequest, context: grpc.ServicerContext) -> Diagnosis:
        with refusals(context):
            status = self._daemon.status(request.position)
        checks = []
        for check in _checks(self._daemon, status):
            checks.append(check)
            if check.outcome == FAILED:
                break
        return Diagnosis(passed=checks[-1].outcome != FAILED, checks=checks)


def _ok(name: str, finding: str) -> Check:
    return Check(name=name, outcome="ok", finding=finding)


def _advice(name: str, finding: str, fix: str) -> Check:
    return Check(name=name, outcome="advice", finding=finding, fix=fix)


def _failed(name: str, finding: str, fix: str) -> Check:
    return Check(name=name, outcome=FAILED, finding=finding, fix=fix)


def _checks(daemon: DaemonView, status: control_pb2.Status) -> Iterator[Check]:
    settings = daemon.settings
    yield _ok("socket", f"riserd {status.version} answers")
    try:
        ca, manager = find_ca(settings), inspect_manager(settings)
    except (InputError, OSError) as error:
        yield _failed(
            "ca", str(error), "set minknow_ca to MinKNOW's ca.crt, and let the daemon's user read it"
        )
        return
    except grpc.RpcError as error:
        yield _unreachable(settings, error)
        return
    yield _ok("ca", f"MinKNOW's certificate is signed by {ca}")

    positions = [daemon.positions[one.name].info for one in status.positions]
    try:
        runs = {one.name: inspect_position(settings, one) for one in positions if one.port}
    except (grpc.RpcError, InputError) as error:
        yield _refused(manager, error)
        return
    if runs:
        yield _ok("token", f"accepted by {', '.join(runs)}")
    else:
        yield _advice("token", "not tried, because no position is running", "plug in a device, and ask again")
    yield _version(manager)
    for name, run in runs.items():
        yield from _run(settings, name, run)
    yield _reference(status)
    yield _gpu(status)
    yield _disk(settings)
    alarms = [*status.alarms, *(alarm for position in status.positions for alarm in position.alarms)]
    for alarm in alarms:
        yield _failed("alarms", alarm.message, f"see {alarm.kind} in docs/troubleshooting.md")
    yield _ok("alarms", "none")


def _unreachable(settings: Settings, error: grpc.RpcError) -> Check:
    """gRPC reports a wrong CA and an absent server alike, as UNAVAILABLE."""
    address = f"{settings.minknow_host}:{settings.minknow_port}"
    if any(word in (error.details() or "").lower() for word in ("handshake", "ssl", "certificate")):
        return _failed(
            "ca",
            f"no TLS connection to {address} can be made with {find_ca(settings)}: {explain(error)}",
            "each host makes its own CA: set minknow_ca to the ca.crt of the host that MinKNOW runs on",
        )
    return _failed(
        "ca",
        f"MinKNOW does not answer at {address}: {explain(error)}",
        "start MinKNOW (systemctl start minknow), or correct minknow_host and minknow_port",
    )


def _refused(manager: ManagerInfo, error: Exception) -> Check:
    codes = grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED
    if not isinstance(error, grpc.RpcError) or error.code() not in codes:
        fix = "look at the position in MinKNOW, and run riserd on MinKNOW's own host"
        return _failed("token", f"the manager answers, but a position does not: {explain(error)}", fix)
    if not os.access(manager.token_path, os.R_OK):
        return _failed(
            "token",
            f"the daemon's user cannot read MinKNOW's token {manager.token_path}",
            "add that user to the group that owns the token's folder, and restart riserd",
        )
    return _failed(
        "token",
        f"MinKNOW refuses the daemon: {explain(error)}",
        "unset MINKNOW_API_USE_LOCAL_TOKEN, or give the daemon a client certificate: see docs/daemon.md",
    )


def _version(manager: ManagerInfo) -> Check:
    finding = f"MinKNOW Core {manager.version}"
    if manager.major_version < MINKNOW_MAJOR_VERSION:
        return _failed("version", finding, f"upgrade to MinKNOW Core {MINKNOW_MAJOR_VERSION}")
    if manager.major_version > MINKNOW_MAJOR_VERSION:
        return _advice("version", f"{finding} is newer than riserd", "run the playback check before a sample")
    return _ok("version", finding)


def _run(settings: Settings, name: str, run: RunSetup | None) -> Iterator[Check]:
    if run is None:
        yield _advice(
            "kit", f"{name} has no run, so its kit and chunks are unknown", "ask again during a run"
        )
        return
    if run.info.kit is None:
        fix = "start a direct RNA protocol, or leave this position out of the setting positions"
        yield _failed("kit", f"{name} runs {run.info.protocol_id}, which is neither RNA002 nor RNA004", fix)
        return
    try:
        model = Catalogue(settings).default_for(run.info.kit).manifest.name
    except InputError as error:
        yield _failed("kit", f"{name}: {error}", "correct default_models, or install riserd again")
        return
    yield _ok("kit", f"{name} runs {run.info.kit.name}, which {model} serves")
    finding = f"{name} sends chunks of {run.chunk_seconds:g} s"
    if run.chunk_seconds > LONGEST_CHUNK_SECONDS:
        fix = "lower break_reads_after_seconds in MinKNOW's protocol to 1; see docs/daemon.md"
        yield _failed("chunks", f"{finding}, too long to eject in time", fix)
    else:
        yield _ok("chunks", finding)


def _reference(status: control_pb2.Status) -> Check:
    reference = status.reference
    for alarm in status.alarms:
        if alarm.kind == "reference":
            return _failed(
                "reference", alarm.message, "correct the setting reference, or its files' permissions"
            )
    if reference.state == "indexing":
        return _advice("reference", f"{reference.description} is being indexed", "wait before you name genes")
    return _ok("reference", reference.description or "none, so targets cannot name genes")


def _gpu(status: control_pb2.Status) -> Check:
    if obstacle := cuda_obstacle():
        return _ok("gpu", f"not needed; models run on the CPU, because {obstacle}")
    for model in (model for position in status.positions for model in position.models):
        if model.device != "cuda":
            finding = f"{model.name} runs on the CPU, which is enough: {model.device_reason}"
            return _advice("gpu", finding, "to use the GPU, install riserd with its cuda extra")
    return _ok("gpu", "a driver is present; each model is checked on CUDA as it opens")


def _disk(settings: Settings) -> Check:
    free_mb = shutil.disk_usage(settings.state_dir).free / 1e6
    finding = f"{free_mb / 1000:,.1f} GB free for {settings.state_dir}"
    fix = "free some space, or set state_dir to another disk; without a journal nothing is ejected"
    if free_mb < settings.min_free_disk_mb:
        return _failed("disk", finding, fix)
    return _advice("disk", finding, fix) if free_mb < ADVISED_FREE_GB * 1000 else _ok("disk", finding)
