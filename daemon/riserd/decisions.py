"""What became of a read. The names here are stored in journals, so they never change."""

from enum import StrEnum
from typing import NamedTuple


class Action(StrEnum):
    KEEP = "keep"
    EJECT = "eject"
    WOULD_EJECT = "would_eject"


class Reason(StrEnum):
    # The model judged the read, or tried to.
    WANTED = "wanted"
    UNWANTED = "unwanted"
    UNWANTED_BARCODE = "unwanted_barcode"
    SURPLUS = "surplus"
    UNCLASSIFIED = "unclassified"
    CONTROL = "control"
    UNSURE = "unsure"
    TOO_OLD = "too_old"
    READ_ENDED = "read_ended"
    # The state of the run, or a command, decided instead of the model.
    JOINED_LATE = "joined_late"
    NOT_SEQUENCING = "not_sequencing"
    PAUSED = "paused"
    WAITING = "waiting"
    REJECT_ALL = "reject_all"
    POLICY_CHANGED = "policy_changed"
    STREAM_ENDED = "stream_ended"
    NOT_A_STRAND = "not_a_strand"
    # Something went wrong.
    MISSED_START = "missed_start"
    GAP = "gap"
    NO_CALIBRATION = "no_calibration"
    MODEL_ERROR = "model_error"
    SHED = "shed"
    LATE = "late"
    NO_RECORD = "no_record"
    WITHDRAWN = "withdrawn"


class Answer(StrEnum):
    """MinKNOW's answer to a request to eject."""

    NOT_ASKED = ""
    SUCCESS = "success"
    READ_FINISHED = "read_finished"
    TOO_LONG = "too_long"
    UNKNOWN = "unknown"


class Verdict(NamedTuple):
    """What a group's rule would have done with a read, usually one of a control channel.

    docs/daemon.md describes the columns.
    """

    group_name: str
    call: str
    action: str
    reason: str
    samples: int
    gene: str | None = None
    late_match: bool | None = (
        None  # Whether only a longer search matched it. None if there was no such search.
    )


class Decision(NamedTuple):
    """One row of the journal. docs/daemon.md describes the columns."""

    read_id: str
    channel: int
    acquisition: str
    start_sample: int
    samples: int
    decided_at: float
    revision: int
    group_name: str
    target: str
    model: str
    call: str
    probability: float | None
    leaf: str  # The likeliest class.
    leaf_probabilities: bytes | None  # Each class's, as little-endian float32.
    action: str
    reason: str
    answer: str = Answer.NOT_ASKED
    barcode: str = ""
    barcode_probability: float | None = None
    barcode_model: str = ""
    gene: str | None = None
    verdicts: tuple[Verdict, ...] = ()  # These have a table of their own.
