"""Alarms for a decision loop that runs but achieves nothing: no chunks, no calls, or no ejections."""

import time
from collections import Counter, defaultdict

from riserd.decisions import Answer, Reason
from riserd.run import Run
from riserd.settings import Settings

# If a new stream is silent too, wait this many times longer: a spent flow cell must not fill the log.
SLOW_RETRY_FACTOR = 20
MIN_WINDOW_READS = 50
# Past any of these, the alarm `not_deciding` is raised. The last is a share of the requests to eject.
MIN_CALLED_SHARE, MAX_FAULT_SHARE, MIN_CONFIRMED_SHARE = 0.1, 0.75, 0.25
CALLED = (  # The reasons that show that a read was decided.
    Reason.WANTED,
    Reason.UNWANTED,
    Reason.UNWANTED_BARCODE,
    Reason.SURPLUS,
    Reason.CONTROL,
    Reason.PAUSED,
    Reason.WAITING,
    Reason.REJECT_ALL,
)
FAULTS = (Reason.MISSED_START, Reason.GAP, Reason.LATE, Reason.WITHDRAWN, Reason.JOINED_LATE)
INTERRUPTED = (Reason.NOT_SEQUENCING, Reason.POLICY_CHANGED, Reason.STREAM_ENDED)  # These are not counted.


def _hardly_called(reasons: Counter[str]) -> bool:
    total = reasons.total()
    return total >= MIN_WINDOW_READS and sum(reasons[one] for one in CALLED) < total * MIN_CALLED_SHARE


class HealthCheck:
    """Judges the reads of each `silence_seconds` of sequencing, or of longer if there are too few."""

    def __init__(self, run: Run, settings: Settings) -> None:
        self.stream_seems_dead = False
        self._run = run
        self._silence_seconds = settings.silence_seconds
        self._sequencing_since = self._window_start = time.time()
        self._totals_before_window = Counter(run.journal.totals())
        self._last_stream_was_silent = any(alarm.kind == "silence" for alarm in run.events.alarms())

    def check(self, sequencing: bool) -> None:
        now = time.time()
        if not sequencing:
            self._sequencing_since = self._window_start = now
        last_chunk_at = self._run.gauges.last_chunk_at or 0
        self._last_stream_was_silent &= sequencing and last_chunk_at < self._sequencing_since
        silent_seconds = now - max(self._sequencing_since, last_chunk_at)
        retry_factor = SLOW_RETRY_FACTOR if self._last_stream_was_silent else 1
        self.stream_seems_dead = silent_seconds > self._silence_seconds * retry_factor
        message = f"MinKNOW is sequencing, but has sent no read for {self._silence_seconds:g} s"
        self._run.events.alarm_if(self.stream_seems_dead or self._last_stream_was_silent, "silence", message)
        if now - self._window_start >= self._silence_seconds:
            self._window_start = now
            self._check_decisions()

    def _check_decisions(self) -> None:
        totals = Counter(self._run.journal.totals())
        reasons: Counter[str] = Counter()
        answers: Counter[str] = Counter()
        by_group: dict[str, Counter[str]] = defaultdict(Counter)
        for kind, reads in (totals - self._totals_before_window).items():
            if kind.reason not in INTERRUPTED:
                reasons[kind.reason] += reads
                answers[kind.answer] += reads
                by_group[kind.group_name][kind.reason] += reads
        if (total := reasons.total()) < MIN_WINDOW_READS:
            return
        self._totals_before_window = totals
        faults = sum(reasons[reason] for reason in FAULTS)
        asked, problem = total - answers[Answer.NOT_ASKED], ""
        if _hardly_called(reasons) or faults > total * MAX_FAULT_SHARE:
            problem = f"most reads are kept without a decision ({reasons.most_common(1)[0][0]})"
        elif undecided := [name for name, own in by_group.items() if _hardly_called(own)]:
            cause = by_group[undecided[0]].most_common(1)[0][0]
            problem = f"most reads of {undecided[0]} are kept without a decision ({cause})"
        elif asked >= MIN_WINDOW_READS and answers[Answer.SUCCESS] < asked * MIN_CONFIRMED_SHARE:
            problem = "most requests to eject fail"
        self._run.events.alarm_if(bool(problem), "not_deciding", problem)
