"""Makes up a journal of any size, for timing exports and reports. Its figures mean nothing."""

import json
import time
from contextlib import closing
from pathlib import Path
from random import Random

from riser_models.kits import RNA004
from riserd.decisions import Action, Answer, Decision, Reason, Verdict
from riserd.journal.schema import JOURNAL_FILE, GroupRole, Note, run_folder
from riserd.journal.tables import Tables

CLASS_SHARES = {"mRNA": 0.7, "mt_mRNA": 0.08, "mt_rRNA": 0.15, "rRNA": 0.04, "ncRNA": 0.03}
# For each third of the channels: its target, and the indices of the classes that it keeps.
THIRDS = (("enrich coding", (0, 1)), ("control", ()), ("enrich noncoding", (2, 3, 4)))
BARCODES = 24
BATCH_READS = 100_000
NAME = "fabricated"


def fabricate_journal(state_dir: Path, reads: int, channels: int = 3000, hours: float = 72) -> Path:
    """A flow cell split in three, as in the RISER paper, whose run has just ended."""
    path = run_folder(state_dir, "SIM1", NAME) / JOURNAL_FILE
    random, started_at = Random(0), time.time() - hours * 3600
    with closing(Tables(path)) as tables:
        tables.write((), _notes(channels, started_at))
        for first in range(0, reads, BATCH_READS):
            numbers = range(first, min(first + BATCH_READS, reads))
            tables.write([_read(n, hours * 3600 * n / reads, started_at, channels, random) for n in numbers])
    return path


def _notes(channels: int, started_at: float) -> list[Note]:
    info = {"position": "SIM1", "run_id": NAME, "kit": RNA004.name, "channel_count": channels}
    info |= {"simulated": True, "flow_cell_id": "", "first_seen_at": started_at}
    groups = [
        {
            "name": f"mod3={third}",
            "target": target,
            "role": GroupRole.TARGET if kept else GroupRole.CONTROL,
            "mode": "enrich" if kept else "",
            "channels": list(range(third or 3, channels + 1, 3)),
            "model": NAME,
            "leaves": list(CLASS_SHARES),
            "call_rule": {"target": kept, "off_threshold": 0.99},
        }
        for third, (target, kept) in enumerate(THIRDS)
    ]
    events = ("control_taken", started_at), ("run_ended", time.time())
    return [
        *(("run", {"key": key, "value": value}) for key, value in info.items()),
        ("acquisitions", {"acquisition": NAME, "sample_rate_hz": RNA004.sample_rate_hz}),
        ("policies", {"revision": 1, "in_force_at": started_at, "groups": json.dumps(groups)}),
        *(("events", {"at": at, "severity": "info", "kind": kind, "message": NAME}) for kind, at in events),
    ]


def _read(number: int, seconds: float, started_at: float, channels: int, random: Random) -> Decision:
    channel = random.randint(1, channels)
    ((index, rna_class),) = random.choices(list(enumerate(CLASS_SHARES)), list(CLASS_SHARES.values()))
    target, kept = THIRDS[channel % 3]
    ejected = bool(kept) and index not in kept
    return Decision(
        read_id=f"00000000-0000-4000-8000-{number:012x}",
        channel=channel,
        acquisition=NAME,
        start_sample=round(seconds * RNA004.sample_rate_hz),
        samples=random.randint(2, 6) * RNA004.sample_rate_hz,
        decided_at=started_at + seconds,
        revision=1,
        group_name=f"mod3={channel % 3}",
        target=target,
        model=NAME,
        call="off_target" if ejected else "on_target" if kept else "undecided",
        probability=0.005 if ejected else 0.995,
        leaf=rna_class,
        leaf_probabilities=bytes(4 * len(CLASS_SHARES)),
        action=Action.EJECT if ejected else Action.KEEP,
        reason=Reason.UNWANTED if ejected else Reason.WANTED if kept else Reason.CONTROL,
        answer=Answer.SUCCESS if ejected else Answer.NOT_ASKED,
        barcode=f"bc_{random.randint(1, BARCODES)}",
        verdicts=() if kept else (_verdict(0, index), _verdict(2, index)),
    )


def _verdict(third: int, class_index: int) -> Verdict:
    """What that third of the channels would have done with a control read."""
    if class_index in THIRDS[third][1]:
        return Verdict(f"mod3={third}", "on_target", Action.KEEP, Reason.WANTED, RNA004.sample_rate_hz)
    return Verdict(f"mod3={third}", "off_target", Action.EJECT, Reason.UNWANTED, RNA004.sample_rate_hz)
