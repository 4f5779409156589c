"""The methods of the Control service. `edits` says what each change does, and `answers` words the reply."""

import io
import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import grpc

from riser_models.bundle import load_bundle
from riser_models.errors import InputError
from riser_models.inference.barcodes import barcode_names
from riser_models.inference.manifest import Validation
from riser_models.inference.targets import class_names
from riser_models.reference.sheets import MAX_TEXT_CHARACTERS
from riser_protos.v1 import control_pb2 as api
from riser_protos.v1 import control_pb2_grpc
from riserd.api.control import edits
from riserd.api.control.answers import change_response, similar_gene_warnings
from riserd.api.messages import policy_message, stated_fields
from riserd.api.shared import refusals
from riserd.policy.edits import holds_after
from riserd.policy.files import write_policy
from riserd.policy.matching import NotReady
from riserd.policy.rules import parse
from riserd.policy.schedule import refuse_past_times
from riserd.steering.manager import ChangeRequest, Current, PolicyManager, Proposal

DEFAULT_HISTORY = 20
MAX_HISTORY = 1000
STORE_PAUSE_SECONDS = 1.0  # How long the answer to a pause, which is in force already, waits for the disk.
MAX_WAIT_SECONDS = 90.0  # For the reference to be indexed and the matcher compiled.
EMPTY_COUNTS = {"source": "", "target_reads": 0, "other_reads": 0}  # Protobuf does not send these values.
Context = grpc.ServicerContext
Result = TypeVar("Result")


class ControlService(control_pb2_grpc.ControlServicer):
    def __init__(self, policies: PolicyManager, status: Callable[[str], api.Status]) -> None:
        self._policies = policies
        self._status = status

    def SetTarget(self, request: api.SetTargetRequest, context: Context) -> api.ChangeResponse:
        return self._change(partial(edits.set_target, self._policies.names), request, context)

    def Split(self, request: api.SplitRequest, context: Context) -> api.ChangeResponse:
        return self._change(partial(edits.split, self._policies.names), request, context)

    def SetDryRun(self, request: api.SetDryRunRequest, context: Context) -> api.ChangeResponse:
        return self._change(edits.set_dry_run, request, context)

    def Apply(self, request: api.ApplyRequest, context: Context) -> api.ChangeResponse:
        return self._change(partial(edits.apply, self._policies.names), request, context)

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

    def StoreSequences(self, parts: Iterator[api.FilePart], context: Context) -> api.StoredSequences:
        with refusals(context):
            first, text = next(parts, api.FilePart()), io.StringIO()
            for part in chain([first], parts):
                text.write(part.text)
                if text.tell() > MAX_TEXT_CHARACTERS:  # The parser refuses it, with the limit.
                    break
            name = edits.one_line("file's name", first.name[-edits.MAX_TEXT_LENGTH :])
            store = partial(self._policies.names.store_file, name, first.kind, text.getvalue())
            label, sequences = self._when_ready(store, context)
            return api.StoredSequences(name=label, digest=sequences.digest)

    def AddEvidence(self, request: api.AddEvidenceRequest, context: Context) -> api.AddedEvidence:
        with refusals(context):
            entries = [
                parse(Validation, {"passed": False} | EMPTY_COUNTS | stated_fields(one))
                for one in request.entries
            ]
            if not entries:
                raise InputError("there is no result to add")
            models = ", ".join(self._policies.catalogue.add_evidence(dict(request.model_sha256), entries))
            results = (
                f"{one.target} {'passed' if one.passed else 'failed'} on {one.signal} reads"
                for one in entries
            )
            summary = f"evidence for {models}: {', '.join(results)}"
            author = edits.one_line("author", request.author) or "unknown"
            self._policies.events.emit("evidence_added", f"{author} added {summary}")
            return api.AddedEvidence(summary=summary)

    def Pause(self, request: api.PauseRequest, context: Context) -> api.ChangeResponse:
        with refusals(context):
            asked, edit = _change_request(request, context), partial(edits.pause, request)
            is_for_all = not (request.position or request.groups or request.HasField("expected_revision"))
            positions = self._policies.every_position() if is_for_all else [request.position]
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
            plan = self._policies.current(position).plan
            listed = api.ModelList(folders=map(str, self._policies.catalogue.folders))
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
                    groups=[
                        group.name
                        for group in groups
                        if (manifest.name, manifest.sha256) in group.model_files
                    ],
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
            asked = _change_request(request, context)
            change = self._when_ready(lambda: self._policies.change(asked, checked_edit), context)
            response, run = change_response(change), self._policies.current(change.revision.position).run
            events = run.events if run else self._policies.events
            response.warnings.extend(similar_gene_warnings(change, self._policies.reference, events))
            return response

    def _when_ready(self, work: Callable[[], Result], context: Context) -> Result:
        """Waits for the reference and the matcher if the work needs them, but holds no lock meanwhile."""
        wait_seconds = min((context.time_remaining() or math.inf) * 0.8, MAX_WAIT_SECONDS)
        give_up_at = time.monotonic() + wait_seconds
        for _ in range(2):  # It may have to wait for both, one after the other.
            try:
                return work()
            except NotReady as error:
                error.wait(give_up_at - time.monotonic())
        return work()


def _change_request(request: Any, context: Context) -> ChangeRequest:
    """From the three fields that every request for a change has."""
    return ChangeRequest(
        edits.one_line("position", request.position),
        edits.one_line("author", request.author) or "unknown",
        request.expected_revision if request.HasField("expected_revision") else None,
        context.is_active,
    )
