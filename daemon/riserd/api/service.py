"""The methods of the control API. Each hands its request to the module that does the work."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import grpc

from riser_protos.v1 import control_pb2 as api
from riser_protos.v1 import control_pb2_grpc
from riserd.api import models, pausing, policies, rejecting, targets
from riserd.api.shared import refusals as refusals
from riserd.api.status import get_status
from riserd.policy.desk import PolicyDesk

if TYPE_CHECKING:
    from riserd.daemon import Daemon


def _at_the_desk(verb: Callable[[PolicyDesk, Any], object]) -> Any:
    def method(service: "ControlService", request: object, context: grpc.ServicerContext) -> object:
        with refusals(context):
            return verb(service._daemon.desk, request)

    return method


class ControlService(control_pb2_grpc.ControlServicer):
    SetTarget = _at_the_desk(targets.set_target)
    Split = _at_the_desk(targets.split)
    SetDryRun = _at_the_desk(targets.set_dry_run)
    Apply = _at_the_desk(policies.apply)
    GetPolicy = _at_the_desk(policies.get_policy)
    GetHistory = _at_the_desk(policies.get_history)
    Rollback = _at_the_desk(policies.rollback)
    ClearSchedule = _at_the_desk(policies.clear_schedule)
    SetCarryOver = _at_the_desk(policies.set_carry_over)
    Pause = _at_the_desk(pausing.pause)
    Resume = _at_the_desk(pausing.resume)
    RejectAll = _at_the_desk(rejecting.reject_all)
    ListModels = _at_the_desk(models.list_models)
    UseModel = _at_the_desk(models.use_model)

    def __init__(self, daemon: "Daemon") -> None:
        self._daemon = daemon

    def GetStatus(self, request: api.GetStatusRequest, context: grpc.ServicerContext) -> api.Status:
        with refusals(context):
            return get_status(self._daemon, request)
