"""The daemon's answers as lines of text for a terminal. Statistics are in `stats_view`."""

import time
from collections.abc import Iterable, Iterator

from riser_protos.durations import format_duration
from riser_protos.v1 import control_pb2 as api
from riser_protos.v1 import doctor_pb2, monitor_pb2
from riserctl.text import local_time, table

MIN_MATCHES_FOR_LOSS = 30
DECISION_LINE = "{:36}  {:>7}  {:12}  {:10}  {:>5}  {:9}  {:12}  {:12}  {:11}  {}"
DECISION_HEADER = DECISION_LINE.format(
    "read", "channel", "group", "call", "p", "class", "gene", "barcode", "action", "why"
)


def change_lines(reply: api.ChangeResponse) -> Iterator[str]:
    policy, groups = reply.policy, reply.groups
    if not policy.run_id:
        scope = (
            f"from the next run{policy.position and ' on '}{policy.position}, when it will be checked again"
        )
    elif len(groups) == 1 and groups[0].channel_count:
        scope = f"{groups[0].channel_count} channels of {policy.position}"
    else:
        scope = policy.position
    yield f"Revision {reply.revision}: {reply.summary} ({scope})"
    yield from reply.effects
    for group in (group for group in groups if group.waiting and not group.dry_run):
        yield f"group {group.name} starts by {group.waiting} (see riserctl status)"
    if len(groups) > 1:
        yield from _group_table(groups)
    yield from (f"{group.name} ends at {local_time(group.ends_at)}" for group in groups if group.ends_at)
    if groups and policy.barcode_model:
        yield f"Barcodes are called by {policy.barcode_model} ({policy.barcode_preset})"
    if reply.expected_losses:
        yield "Expect to lose this share of the reads that you want, through wrong calls:"
        losses = [
            (loss.group, loss.leaf, f"{loss.share:7.1%}", f"{loss.signal} reads", loss.model)
            for loss in reply.expected_losses
        ]
        yield from table(("group", "class", "ejected", "measured on", "model"), losses, indent="  ")
    yield from (f"Warning: {warning}" for warning in reply.warnings)
    for other in reply.other_positions:
        yield from change_lines(other)


def status_lines(status: api.Status) -> Iterator[str]:
    health = "healthy" if status.healthy else "NEEDS ATTENTION"
    link = "connected" if status.minknow_connected else "not connected"
    yield f"riserd {status.version}: {health}; MinKNOW {link}; revision {status.revision}"
    yield from _alarm_lines(status.alarms)
    if status.reference.description:
        yield f"  reference {status.reference.description}: {status.reference.state}"
    for position in status.positions:
        yield from _position_lines(position)
    for policy in status.waiting:
        yield f"\nRevision {policy.revision} waits for the next run on {policy.position or 'MinKNOW'}:"
        rows = [(rule.channels, rule.description) for rule in policy.rules]
        yield from table(("channels", "target"), rows, indent="  ")


def _position_lines(position: api.PositionStatus) -> Iterator[str]:
    run, policy = position.run, position.policy
    yield f"\n{position.name}{' (simulated)' if position.simulated else ''}: {position.state}"
    yield from _alarm_lines(position.alarms)
    if position.HasField("run"):
        yield f"  run {run.run_id}: {run.kit or 'not direct RNA'}, {run.channel_count} channels"
        yield f"  journal {run.journal}"
        yield f"  last chunk {_ago(position.last_chunk_at)}; last ejection {_ago(position.last_ejection_at)}"
    yield from (f"  model {model.name} on {model.device}: {model.device_reason}" for model in position.models)
    if policy.revision:
        yield f"  revision {policy.revision}, by {policy.author} at {local_time(policy.changed_at)}"
    if position.groups:
        yield from _group_table(position.groups)
    for group in position.groups:
        if group.held and group.role != "control":
            yield f"  {group.name} is {group.held}"
        if group.waiting:
            yield f"  {group.name} is {group.waiting}"
        if (matches := group.followed_matches) >= MIN_MATCHES_FOR_LOSS:
            yield (
                f"  {group.name} loses about {group.late_matches / matches:.1%} of its panel: "
                f"{group.late_matches} of {matches:,} matches came late, in reads searched longer"
            )
        if group.HasField("ends_at"):
            yield f"  {group.name} ends at {local_time(group.ends_at)}"
    if policy.steps:
        yield f"  scheduled steps: {len(policy.steps)} (see riserctl schedule)"


def _group_table(groups: Iterable[api.Group]) -> list[str]:
    rows = [(group.name, group.channel_count, group.target, group.model) for group in groups]
    return table(("group", "channels", "target", "model"), rows, indent="  ")


def _alarm_lines(alarms: Iterable[api.Alarm]) -> list[str]:
    return [f"  ALARM {alarm.kind} (since {local_time(alarm.since)}): {alarm.message}" for alarm in alarms]


def _ago(moment: float) -> str:
    return f"{max(0, time.time() - moment):.1f} s ago" if moment else "never"


def schedule_lines(policy: api.Policy) -> list[str]:
    rows = [
        (_when(rule.ends_at, rule.duration_seconds), rule.group or rule.channels, "control")
        for rule in policy.rules
        if rule.ends_at or rule.duration_seconds
    ]
    if policy.reject_all_until:
        rows.append((_when(policy.reject_all_until), "reject-all", "ends"))
    for step in policy.steps:
        when = _when(step.when.at, step.when.after_seconds, step.when.at_reads)
        rows += [(when, rule.group or rule.channels, rule.description) for rule in step.rules]
    return table(("when", "group", "becomes"), rows) if rows else ["Nothing is scheduled."]


def _when(at: float, after_seconds: float = 0, at_reads: int = 0) -> str:
    if at:
        return f"at {local_time(at)}"
    return f"{format_duration(after_seconds)} into the run" if after_seconds else f"at {at_reads:,} reads"


def history_lines(history: api.History) -> list[str]:
    rows = [
        (
            entry.revision,
            local_time(entry.changed_at),
            entry.author,
            entry.run_id[:8] or "next",
            entry.summary,
        )
        for entry in history.entries
    ]
    return table(("revision", "when", "who", "run", "change"), rows) if rows else ["No change yet."]


def model_lines(listed: api.ModelList) -> list[str]:
    rows = []
    for model in listed.models:
        task = f"{model.task} (synthetic)" if model.synthetic else model.task
        rows.append(
            (model.name, task, model.kit, ", ".join(model.groups), model.problem or ", ".join(model.names))
        )
    lines = table(("model", "task", "kit", "used by groups", "classes or barcodes"), rows)
    return [*lines, f"To add a model, put its folder in {' or '.join(listed.folders)}."]


def diagnosis_lines(diagnosis: doctor_pb2.Diagnosis) -> Iterator[str]:
    for check in diagnosis.checks:
        outcome = check.outcome.upper() if check.outcome == "failed" else check.outcome
        yield f"{outcome:8}{check.name:10}{check.finding}"
        if check.fix:
            yield f"{'':18}fix: {check.fix}"


def run_lines(recorded: monitor_pb2.RecordedRuns) -> list[str]:
    rows = [
        (run.position, run.run_id, local_time(run.first_seen_at), run.sample_id, run.kit, run.reads)
        for run in recorded.runs
        if not run.problem
    ]
    lines = table(("position", "run", "first seen", "sample", "kit", "reads"), rows) if rows else []
    return [*lines, *(run.problem for run in recorded.runs if run.problem)] or ["No run has been recorded."]


def event_lines(batch: monitor_pb2.Events) -> Iterator[str]:
    for one in batch.events:
        source = one.position or "riserd"
        yield f"{local_time(one.at)}  {one.severity:7}  {source:6}  {one.kind}: {one.message}"


def decision_lines(batch: monitor_pb2.Decisions) -> Iterator[str]:
    for read in batch.decisions:
        probability = f"{read.probability:.3f}" if read.HasField("probability") else "-"
        call = read.call, probability, read.leaf or "-", read.gene or "-", read.barcode or "-"
        why = f"{read.reason} ({read.answer})" if read.answer else read.reason
        yield DECISION_LINE.format(read.read_id, read.channel, read.group_name, *call, read.action, why)
