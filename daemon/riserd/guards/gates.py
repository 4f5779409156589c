"""Gates let a rule eject only while the run's own reads show that it is safe to.

Unlike a guard's hold, a gate is closed to begin with, as after a restart, and opens and closes by itself.
"""

from collections import deque
from collections.abc import Iterable
from itertools import islice
from typing import Self

from riser_models.inference import organism
from riser_models.inference.manifest import Manifest
from riserd.gauges import GateState
from riserd.policy.groups import ORGANISM, PANEL, WAITING_FOR

USUAL_SHARE_READS = 5000  # The usual share of hits is an average over about this many of the latest reads.
MIN_READS_FOR_ORGANISM_ALARM, MIN_READS_FOR_PANEL_ALARM = 400, 2000

# Each pair below gives a `ShareTest` its low and its high share.
# For a whole reference: the reads that match any of its genes, in another species' sample and in its own.
FOREIGN_REFERENCE_SHARE, OWN_REFERENCE_SHARE = 0.15, 0.4
# For a panel (a target that enriches by sequence): the reads that match. Unsuitable signal is below both.
FALSE_MATCH_SHARE, PANEL_SHARE = 0.001, 0.005
# A late match is one that the usual search would have missed, so its read would have been ejected.
MAX_LATE_SHARE_TO_OPEN, MAX_LATE_SHARE = 0.08, 0.15
# Of the matches among reads searched longer: how many it takes to open, and how many are tested and shown.
MIN_FOLLOWED_MATCHES, TESTED_MATCHES, SHOWN_MATCHES = 30, 100, 1000
LATE_MATCH_SECONDS = 10.0  # Until this long after the first match, the late ones have not had time to come.


class ShareTest:
    """A cumulative sum test (CUSUM) of whether enough reads are hits, which can pass and fail many times.

    To pass, the share of hits must be nearer `high_share` than `low_share`. Once it has passed, it also fails
    if the share falls below about a quarter of what is usual for the run.
    """

    def __init__(self, low_share: float, high_share: float, channel_count: int) -> None:
        self.passes = False
        self.reads = 0
        self._low_share, self._high_share = low_share, high_share
        self._hits = self._score = self._usual_share = self._recent_hits = 0.0
        # Hits are decided sooner than other reads, so when sequencing starts, those of every channel come in
        # a row. Both of these allow for that.
        self._recent_reads = float(channel_count)
        self._score_to_pass = organism.DECISIVE_LOG_ODDS + low_share * channel_count * self._log_odds(1)

    @property
    def share(self) -> float:
        return self._hits / max(self.reads, 1)

    @property
    def is_losing(self) -> bool:
        """True if more reads like those so far would not make it pass."""
        return not self.passes and self._log_odds(self.share) < 0

    def add(self, hit: float) -> None:
        self.reads += 1
        self._hits += hit
        self._recent_hits += hit - self._recent_hits / USUAL_SHARE_READS
        self._recent_reads += 1 - self._recent_reads / USUAL_SHARE_READS
        self._score = max(self._score + self._log_odds(hit), 0)
        self.passes = self._score > 0 if self.passes else self._score >= self._score_to_pass
        if self.passes:
            self._score = min(self._score, organism.DECISIVE_LOG_ODDS)
            self._usual_share = self._recent_hits / self._recent_reads

    def forget_usual_share(self) -> None:
        self._usual_share = 0

    def _log_odds(self, hit: float) -> float:
        usual = self._usual_share
        return organism.log_odds(hit, 1, max(self._low_share, usual / 10), max(self._high_share, usual / 2))


class OrganismGate:
    """Open while enough reads are markers: of RNA that only the expected organism has."""

    def __init__(self, test: ShareTest, markers: str) -> None:
        self._test = test
        self._markers = markers
        self._has_been_open = False

    @classmethod
    def of_model(cls, manifest: Manifest, channel_count: int) -> Self:
        test = ShareTest(organism.FOREIGN_SHARE, organism.OWN_SHARE, channel_count)
        return cls(test, f"{manifest.organism} mitochondrial RNA or globin")

    @classmethod
    def of_reference(cls, channel_count: int) -> Self:
        test = ShareTest(FOREIGN_REFERENCE_SHARE, OWN_REFERENCE_SHARE, channel_count)
        return cls(test, "the reference's genes")

    def add(self, marker_counts: Iterable[float]) -> None:
        """Takes what each read counts for, from 0 to 1."""
        for count in marker_counts:
            self._test.add(count)
            self._has_been_open |= self._test.passes
            if not self._test.passes:  # Another sample of this organism may well have fewer markers.
                self._test.forget_usual_share()

    def state(self, now: float) -> GateState:
        test, waiting = self._test, WAITING_FOR[ORGANISM]
        if test.passes:
            return GateState()
        if self._has_been_open:
            return GateState(f"{waiting}: the reads of {self._markers} have ceased", overdue=True)
        if test.is_losing and test.reads >= MIN_READS_FOR_ORGANISM_ALARM:
            return GateState(f"{waiting}: too few are of {self._markers}", overdue=True)
        return GateState(waiting)


class PanelGate:
    """Open while enough reads match a panel, and few of the matches are late among reads searched longer."""

    def __init__(self, channel_count: int, first_revision: int) -> None:
        self.first_revision = first_revision  # Reads of earlier revisions were not matched to this panel.
        self._test = ShareTest(FALSE_MATCH_SHARE, PANEL_SHARE, channel_count)
        self._late: deque[bool] = deque(maxlen=SHOWN_MATCHES)
        self._first_match_at = 0.0
        self._is_open = self._has_been_open = False

    def add_read(self, matched: bool) -> None:
        passed = self._test.passes
        self._test.add(matched)
        if passed and not self._test.passes:  # The sample may have changed, so earlier matches do not count.
            self._late.clear()

    def add_followed_match(self, late: bool, now: float) -> None:
        if not self._late:
            self._first_match_at = now
        self._late.append(late)

    def state(self, now: float) -> GateState:
        test, latest = self._test, list(islice(reversed(self._late), TESTED_MATCHES))
        many_late = sum(latest) > len(latest) * (MAX_LATE_SHARE if self._is_open else MAX_LATE_SHARE_TO_OPEN)
        measured = len(latest) >= MIN_FOLLOWED_MATCHES and now - self._first_match_at >= LATE_MATCH_SECONDS
        self._is_open = test.passes and measured and not many_late
        self._has_been_open |= self._is_open
        if many_late and (self._has_been_open or len(latest) == TESTED_MATCHES):
            problem = "too many matches come late, so reads of the panel would be lost"
        elif self._has_been_open and not self._is_open:
            problem = "the share of reads that match has collapsed"
        elif test.is_losing and test.reads >= MIN_READS_FOR_PANEL_ALARM:
            problem = "under 0.25% of reads match; check the species, or add an abundant gene to the panel"
        else:
            problem = ""
        waiting = WAITING_FOR[PANEL] + (problem and f": {problem}")
        return GateState("" if self._is_open else waiting, bool(problem), sum(self._late), len(self._late))
