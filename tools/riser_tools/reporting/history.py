"""Tables about a run as a whole: its settings, policies, events and interruptions."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from riser_tools.reporting.runs import ReportedRun

# The kinds of interruption, as the JSON and TSV files name them.
OUT_OF_CONTROL, NOT_SEQUENCING, STARTING = "out of control", "not sequencing", "starting"
SHOWN_AS = {
    OUT_OF_CONTROL: "riserd not receiving reads",
    NOT_SEQUENCING: "not sequencing",
    STARTING: "starting",
}
# The interruption that each event begins. None for an event that ends one.
INTERRUPTION_AFTER = {
    "control_lost": OUT_OF_CONTROL,
    "not_sequencing": NOT_SEQUENCING,
    "control_taken": None,
    "sequencing": None,
    "run_ended": None,
}
# MinKNOW closes the stream just before it reports a run's end. A gap this short is no interruption.
LAST_MOMENT_SECONDS = 2.0

Rows = Iterator[dict[str, Any]]


def timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def has_ended(run: ReportedRun) -> bool:
    return any(event["kind"] == "run_ended" for event in run.events)


def settings(run: ReportedRun) -> Rows:
    info = {
        key: value
        for key, value in run.info.items()
        if key not in ("first_seen_at", "layout") and value != ""
    }
    info |= {key: "yes" if info[key] else "no" for key in ("simulated", "synthetic") if key in info}
    info["age_limit_seconds"] = ", ".join(f"{seconds:g}" for seconds in sorted(run.age_limits_seconds))
    info["sample_rate_hz"] = ", ".join(sorted({f"{rate:g}" for rate in run.sample_rates_hz.values()}))
    info |= {"first_seen": timestamp(run.started_at), "last_record": timestamp(run.last_record_at)}
    return ({"setting": key, "value": str(value)} for key, value in info.items())


def revisions(run: ReportedRun) -> Rows:
    for policy in run.revisions.values():
        yield {
            "revision": policy.revision,
            "seconds": round(policy.in_force_at - run.started_at, 1),
            "in_force": timestamp(policy.in_force_at),
            "author": policy.author,
            "change": policy.summary or ("" if policy.revision else "no policy"),
        }


def groups(run: ReportedRun) -> Rows:
    """One row for each group and period in which its channels and settings stayed the same."""
    rows: list[dict[str, Any]] = []
    current: dict[tuple[object, ...], dict[str, Any]] = {}
    for policy in run.revisions.values():
        since, earlier, current = round(policy.in_force_at - run.started_at, 1), current, {}
        for group in policy.groups:
            row = {
                "group": group.name,
                "target": group.target,
                "channels": len(group.slots),
                "model": group.model,
                "preset": group.preset,
                "ejection_threshold": group.ejection_threshold if group.target_classes else None,
            }
            key = (*row.values(), group.slots.tobytes())
            if key not in earlier:
                rows.append(row | {"from_revision": policy.revision, "from_seconds": since})
            current[key] = earlier.pop(key) if key in earlier else rows[-1]
        for row in earlier.values():
            row["to_seconds"] = since
    return ({"to_seconds": round(run.seconds, 1)} | row for row in rows)


def events(run: ReportedRun) -> Rows:
    for event in run.events:
        described = {key: event[key] for key in ("severity", "kind", "message")}
        yield {"seconds": round(event["at"] - run.started_at, 1), **described}


def interruptions(run: ReportedRun) -> Rows:
    """The periods in which no read could be ejected. One that the journal never saw end has no length."""
    ongoing: tuple[str, float, str] | None = (
        STARTING,
        run.started_at,
        "riserd was opening the stream of reads",
    )
    for event in filter(lambda event: event["kind"] in INTERRUPTION_AFTER, run.events):
        following = INTERRUPTION_AFTER[event["kind"]]
        if ongoing and ongoing[0] != following:
            kind, since, cause = ongoing
            if event["kind"] == "run_ended" and kind == STARTING:
                kind, cause = OUT_OF_CONTROL, "riserd never received reads"
            if event["kind"] != "run_ended" or event["at"] - since > LAST_MOMENT_SECONDS:
                yield _interruption(run, kind, since, round(event["at"] - since, 1), cause)
            ongoing = None
        if following and not ongoing:
            ongoing = following, event["at"], event["message"]
    if ongoing and ongoing[0] == STARTING:
        yield _interruption(run, OUT_OF_CONTROL, ongoing[1], None, "riserd has not received reads")
    elif ongoing:
        yield _interruption(run, ongoing[0], ongoing[1], None, ongoing[2])


def _interruption(
    run: ReportedRun, kind: str, since: float, seconds: float | None, cause: str
) -> dict[str, Any]:
    began = round(since - run.started_at, 1)
    return {"kind": kind, "from_seconds": began, "lasted_seconds": seconds, "cause": cause}
