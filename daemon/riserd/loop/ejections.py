"""Holds each ejection from its recorded intent until MinKNOW answers, and then journals its row."""

import time
from collections.abc import Callable, Sequence
from itertools import takewhile

from riserd.decisions import Action, Answer, Decision, Reason
from riserd.run import Run

ANSWER_SECONDS = 10.0  # After this an answer counts as unknown, which also bounds the pending ejections.


class Ejections:
    def __init__(self, run: Run, record: Callable[[Sequence[Decision]], None]) -> None:
        self._run = run
        self._record = record
        self._pending: dict[str, tuple[float, Decision]] = {}  # By read id, with the answer's deadline.

    def __len__(self) -> int:
        return len(self._pending)

    def intend(self, decisions: Sequence[Decision]) -> bool:
        """Record the intent to eject. If that fails, the reads are journalled as kept, and must be kept."""
        unanswered = [decision._replace(answer=Answer.UNKNOWN) for decision in decisions]
        if not self._run.journal.record_intents(unanswered):
            self._record([_kept(decision, Reason.NO_RECORD) for decision in decisions])
            return False
        due = time.monotonic() + ANSWER_SECONDS
        self._pending.update((decision.read_id, (due, decision)) for decision in unanswered)
        return True

    def answered(self, answers: Sequence[tuple[str, Answer]], as_of: float) -> None:
        """Take MinKNOW's answers, and give up on those that should have come before `as_of`."""
        rows = []
        for read_id, answer in answers:
            if read_id not in self._pending:
                continue
            _, decision = self._pending.pop(read_id)
            withdrawn = answer == Answer.NOT_ASKED
            rows.append(_kept(decision, Reason.WITHDRAWN) if withdrawn else decision._replace(answer=answer))
            if answer == Answer.SUCCESS:
                self._run.gauges.last_ejection_at = time.time()
        overdue = [row for _, row in takewhile(lambda entry: entry[0] < as_of, self._pending.values())]
        for row in overdue:
            del self._pending[row.read_id]
        if overdue:
            self._run.events.alarm("unanswered", "MinKNOW does not answer requests to eject", transient=True)
        if rows or overdue:
            self._record(rows + overdue)

    def abandon(self) -> None:
        """Journal every pending ejection with the answer `unknown`."""
        self._record([decision for _, decision in self._pending.values()])
        self._pending.clear()


def _kept(decision: Decision, reason: Reason) -> Decision:
    return decision._replace(action=Action.KEEP, reason=reason, answer=Answer.NOT_ASKED)
