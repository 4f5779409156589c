"""The methods of the Control service. `edits` says what each change does, and `answers` words the reply."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import grpc

from riser_models.bundle import load_bundle
from riser_models.errors import InputError
from riser_models.inference.barcodes import barcode_names
from riser_models.inference.targets import class_names
from riser_protos.v1 import control_pb2 as api
from riser_protos.v1 import control_pb2_grpc
from riserd.api.control import edits
from riserd.api.control.answers import change_response
from riserd.api.messages import policy_message
from riserd.api.shared import refusals
from riserd.policy.edits import holds_after
from riserd.policy.files import write_policy
from riserd.policy.schedule import refuse_past_times
from riserd.steering.manager import ChangeRequest, Current, PolicyManager, Proposal

DEFAULT_HISTORY = 20
MAX_HISTORY = 1000
STORE_PAUSE_SECONDS = 1.0  # How long the answer to a pause, which is in force already, waits for the disk.
Context = grpc.ServicerContext


class ControlService(control_pb2_grpc.ControlServicer):
    def __init__(self, policies: PolicyManager, status: Callable[[str], api.Status]) -> None:
        self._policies = policies
        self._status = status

    def SetTarget(self, request: api.SetTargetRequest, context: Context) -> api.ChangeResponse:
        return self._change(edits.set_target, request, context)

    def Split(self, request: api.SplitRequest, context: Context) -> api.ChangeResponse:
        return self._change(edits.split, request, context)

    def SetDryRun(self, request: api.SetDryRunRequest, context: Context) -> api.ChangeResponse:
        return self._change(edits.set_dry_run, request, context)

    def Apply(self, request: api.ApplyRequest, context: Context) -> api.ChangeResponse:
        return self._change(edits.apply, request, context)

    def Rollback(self, request: api.RollbackRequest, context: Context) -> api.ChangeResponse:
        return self._change(partial(edits.rollback, self._policies.store), request, context)

    def ClearSchedule(self, request: api.ClearScheduleRequest, context: Context) -> api.ChangeResponse:
        return self._change(edits.clear_schedule, request, context)

    def SetCarryOver(self, request: api.SetCarryOverRequest, context: Context) -> api.ChangeResponse:
        return self._change(edits.set_carry_over, request, context)

    def Resume(self, request: api.ResumeRequest, context: Context) -> api.ChangeResponse:
        return self._change(edits.resume, request, context)

    def RejectAll(self, request: api.RejectAllRequest, context: Context) -> api.ChangeResponse:
        return self._change(edits.reject_all, request, context)

    def UseModel(self, request: api.UseModelRequest, context: Context) -> api.ChangeResponse:
        return self._change(partial(edits.use_model, self._policies.catalogue), request, context)

    def Pause(self, request: api.PauseRequest, context: Context) -> api.ChangeResponse:
        with refusals(context):
            asked, edit = _change_request(request, context), partial(edits.pause, request)
            is_bare = not (request.position or request.groups or request.HasField("expected_revision"))
            positions = self._policies.every_position() if is_bare else [request.position]
            changes = [self._policies.pause(replace(asked, position=name), edit) for name in positions]
            first, *others = map(change_response, changes)
            first.other_positions.extend(others)
            if not self._policies.wait_until_stored(STORE_PAUSE_SECONDS):
                cause = self._policies.store.failure or "the disk is slow"
                first.warnings.append(f"the pause is in force, but not stored yet ({cause})")
            return first

    def GetStatus(self, request: api.GetStatusRequest, context: Context) -> api.Status:
        with refusals(context):
            return self._status(request.position)

    def GetPolicy(self, request: api.GetPolicyRequest, context: Context) -> api.PolicyFile:
        with refusals(context):
            revision = self._policies.current(self._policies.position_meant(request.position)).revision
            if request.HasField("revision"):
                revision = edits.numbered_revision(self._policies.store, revision, request.revision)
            return api.PolicyFile(policy=policy_message(revision), toml=write_policy(revision))

    def GetHistory(self, request: api.GetHistoryRequest, context: Context) -> api.History:
        with refusals(context):
            if request.limit > MAX_HISTORY:
                raise InputError(f"ask for at most {MAX_HISTORY} revisions at a time")
            position, history = self._policies.position_meant(request.position), api.History()
            below = request.before_revision if request.HasField("before_revision") else 2**32
            rows = self._policies.store.history(position, below, request.limit or DEFAULT_HISTORY)
            for number, run_id, author, changed_at, summary, refusal in rows:
                text = f"{summary}, because {refusal}" if refusal else summary
                history.entries.add(
                    revision=number, run_id=run_id, author=author, changed_at=changed_at, summary=text
                )
            return history

    def ListModels(self, request: api.ListModelsRequest, context: Context) -> api.ModelList:
        with refusals(context):
            position = request.position and self._policies.position_meant(request.position)
            with suppress(InputError):  # With several positions and none named, no groups are shown.
                position = self._policies.position_meant(position)
            plan, listed = self._policies.current(position).plan, api.ModelList()
            groups = [group for group, _ in plan.groups_with_channels()] if plan else []
            for name, source in sorted(self._policies.catalogue.sources().items()):
                try:
                    manifest = load_bundle(source).manifest
                except InputError as problem:
                    listed.models.add(name=name, problem=str(problem))
                    continue
                listed.models.add(
                    name=name,
                    task=manifest.task,
                    kit=manifest.kit,
                    names=class_names(manifest) if manifest.task == "class" else barcode_names(manifest),
                    synthetic=manifest.synthetic,
                    groups=[group.name for group in groups if manifest in group.manifests],
                )
            return listed

    def _change(
        self, edit: Callable[[Any, Current], Proposal], request: Any, context: Context
    ) -> api.ChangeResponse:
        def checked_edit(current: Current) -> Proposal:
            before, proposal = current.policy, edit(request, current)
            policy = proposal.policy
            refuse_past_times(policy, before, time.time(), current.reads)
            if policy.rejection == before.rejection:  # Any other change ends reject-all.
                policy = policy.but(rejection=None)
            return replace(proposal, policy=policy.but(holds=holds_after(before, policy, current.cell)))

        with refusals(context):
            return change_response(self._policies.change(_change_request(request, context), checked_edit))


def _change_request(request: Any, context: Context) -> ChangeRequest:
    """From the three fields that every request for a change has."""
    return ChangeRequest(
        edits.one_line("position", request.position),
        edits.one_line("author", request.author) or "unknown",
        request.expected_revision if request.HasField("expected_revision") else None,
        context.is_active,
    )
