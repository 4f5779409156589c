"""The configured reference. It is opened, and indexed if need be, while the daemon already answers."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress

from riser_models.errors import InputError
from riser_models.reference.catalogue import Reference, SimilarGene
from riser_models.reference.index import open_reference
from riserd.events import EventLog
from riserd.policy.matching import NotReady, start_loading_matcher
from riserd.policy.sequences import stored_sequences
from riserd.retry import explain, start_thread
from riserd.settings import Settings

HOW_TO_SET = "start riserd with the setting reference, a FASTA file of transcripts"


class ReferenceLoader:
    """Any thread may use it."""

    def __init__(self, settings: Settings, events: EventLog) -> None:
        self.files = settings.reference
        self.opened: Reference | None = None
        self.failure = ""
        self._state_dir = settings.state_dir
        self._events = events
        self._comparing = threading.Lock()
        self._attempt_over = threading.Event()
        self._began_at = time.monotonic()
        if self.files:
            start_thread("reference", self._open)
            start_loading_matcher(self._state_dir)

    @property
    def state(self) -> str:
        if not self.files:
            return "none"
        return "ready" if self.opened else "failed" if self.failure else "indexing"

    @property
    def description(self) -> str:
        return self.opened.description if self.opened else " + ".join(path.name for path in self.files)

    def get(self, purpose: str) -> Reference:
        """Never waits. `purpose` begins the refusal, as in "to name genes"."""
        if self.opened:
            return self.opened
        if not self.files:
            raise InputError(f"{purpose}, {HOW_TO_SET}")
        if self.failure:
            raise NotReady(f"{purpose}, the reference is needed, but {self.failure}", self._wait)
        raise NotReady(
            f"the reference has been indexing for {time.monotonic() - self._began_at:.0f} s, which is done "
            "once; try again when riserctl status shows it as ready",
            self._wait,
        )

    def _wait(self, timeout_seconds: float) -> None:
        """After a failure this tries again, since the files may be back."""
        if self.failure and self._attempt_over.is_set():
            self._attempt_over.clear()
            start_thread("reference", self._open)
        self._attempt_over.wait(timeout_seconds)

    def similar_genes(self, digests: Sequence[str]) -> Future[list[SimilarGene]]:
        """Compare a stored target with the rest of the open reference, one target at a time."""
        found = Future[list[SimilarGene]]()

        def compare() -> None:
            similar = []
            try:
                with self._comparing, suppress(InputError):  # A target in force may have lost its files.
                    similar = self.get("").similar_genes(stored_sequences(self._state_dir, digests))
                found.set_result(similar)
            except Exception as error:
                found.set_exception(error)

        start_thread("similar-genes", compare)  # An executor's thread would delay the daemon's exit.
        return found

    def _open(self) -> None:
        self._began_at, self.failure = time.monotonic(), ""
        try:
            self.opened = open_reference(self.files, self._state_dir / "reference", in_subprocess=True)
            self._events.emit("reference_ready", f"the reference is {self.description}")
        except Exception as error:
            self.failure = f"the daemon's user cannot open it: {explain(error)}"
        message = f"no new target can name genes of the reference, because {self.failure}"
        self._events.alarm_if(bool(self.failure), "reference", message)
        self._attempt_over.set()
