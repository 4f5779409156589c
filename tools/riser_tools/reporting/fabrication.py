"""Makes up a journal of any size, for timing statistics, exports and reports. Its figures mean nothing."""

import json
import math
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from random import Random

from riser_models.kits import RNA004
from riserd.decisions import Action, Answer, Decision, Reason
from riserd.journal.schema import JOURNAL_FILE, SPANS_SECONDS, GroupRole, Note, run_folder
from riserd.journal.tables import ADD_READS_AND_SAMPLES, Tables

LEAVES = {"mRNA": 0.7, "mt_mRNA": 0.08, "mt_rRNA": 0.15, "rRNA": 0.04, "ncRNA": 0.03}
# For each third of the channels: its target, and the indices of the classes that it keeps.
SPLIT = (("enrich coding", (0, 1)), ("control", ()), ("enrich noncoding", (2, 3, 4)))
PATTERN_READS = 100_000
RUN_ID = ACQUISITION = "fabricated"


def fabricate_journal(
    state_dir: Path, reads: int, channels: int = 3000, hours: float = 72, with_rows: bool = True
) -> Path:
    """A flow cell split in three, as in the RISER paper. One stretch of reads is drawn and then repeated.

    Without `with_rows` only the tallies are repeated, which saves gigabytes and is all that statistics read.
    """
    path = run_folder(state_dir, "SIM1", RUN_ID) / JOURNAL_FILE
    rounds, rest = divmod(reads, PATTERN_READS)
    shortest = SPANS_SECONDS[0]
    stretch = shortest * math.ceil(hours * 3600 * PATTERN_READS / max(reads, 1) / shortest)
    started_at = time.time() - stretch * reads / PATTERN_READS
    with closing(Tables(path)) as tables:
        tables.write(
            _draw(0, min(reads, PATTERN_READS), channels, started_at, stretch), _notes(channels, started_at)
        )
        if rounds:
            _repeat(tables.database, rounds, stretch, with_rows)
            tables.write(_draw(rounds, rest, channels, started_at, stretch))
    return path


def _repeat(database: sqlite3.Connection, rounds: int, stretch_seconds: int, with_rows: bool) -> None:
    """Copy the first stretch of reads into later ones, many times faster than writing each row."""
    columns = dict(zip(Decision._fields, Decision._fields, strict=True)) | {
        "read_id": "printf('%08x', :number) || substr(read_id, 9)",
        "start_sample": f"start_sample + :shift * {RNA004.sample_rate_hz}",
        "decided_at": "decided_at + :shift",
    }
    database.executescript(
        "PRAGMA synchronous = OFF; CREATE TEMP TABLE pattern AS SELECT * FROM coded_reads;"
        f"CREATE TEMP TABLE pattern_tallies AS SELECT * FROM tallies WHERE span = {SPANS_SECONDS[0]};"
    )
    for number in range(1, rounds):
        values = {"number": number, "shift": number * stretch_seconds}
        with database:
            if with_rows:
                database.execute(
                    f"INSERT INTO coded_reads SELECT {', '.join(columns.values())} FROM pattern", values
                )
            database.executemany(
                "INSERT INTO tallies SELECT :span, (start + :shift) / :span * :span, kind, reads, samples "
                f"FROM pattern_tallies WHERE true {ADD_READS_AND_SAMPLES}",
                [values | {"span": span} for span in SPANS_SECONDS],
            )


def _notes(channels: int, started_at: float) -> list[Note]:
    info = {"position": "SIM1", "run_id": RUN_ID, "kit": RNA004.name, "channel_count": channels}
    info |= {"simulated": True, "flow_cell_id": "", "first_seen_at": started_at}
    groups = [
        {
            "name": f"mod3={third}",
            "target": target,
            "role": GroupRole.TARGET if leaves else GroupRole.CONTROL,
            "mode": "enrich" if leaves else "",
            "channels": list(range(third or 3, channels + 1, 3)),
            "model": RUN_ID,
            "leaves": list(LEAVES),
            "call_rule": {"target": leaves, "on_threshold": 0.99, "off_threshold": 0.99},
        }
        for third, (target, leaves) in enumerate(SPLIT)
    ]
    policy = {"revision": 1, "author": RUN_ID, "changed_at": started_at, "in_force_at": started_at}
    events = ("control_taken", started_at), ("control_lost", time.time()), ("run_ended", time.time())
    return [
        *(("run", {"key": key, "value": value}) for key, value in info.items()),
        ("acquisitions", {"acquisition": ACQUISITION, "sample_rate_hz": RNA004.sample_rate_hz}),
        ("policies", policy | {"summary": RUN_ID, "policy": "{}", "groups": json.dumps(groups)}),
        *(("events", {"at": at, "severity": "info", "kind": kind, "message": RUN_ID}) for kind, at in events),
    ]


def _draw(stretch: int, reads: int, channels: int, started_at: float, stretch_seconds: int) -> list[Decision]:
    """The first reads of the stretch that has this number."""
    random, rows, names = Random(0), [], list(LEAVES)
    for number, leaf in enumerate(random.choices(range(len(LEAVES)), list(LEAVES.values()), k=reads)):
        channel, elapsed = random.randint(1, channels), stretch_seconds * (stretch + number / PATTERN_READS)
        target, wanted = SPLIT[channel % 3]
        ejected = bool(wanted) and leaf not in wanted
        rows.append(
            Decision(
                read_id=f"{stretch:08x}-0000-4000-8000-{number:012x}",
                channel=channel,
                acquisition=ACQUISITION,
                start_sample=round(elapsed * RNA004.sample_rate_hz),
                samples=random.randint(2, 6) * RNA004.sample_rate_hz,
                decided_at=started_at + elapsed,
                revision=1,
                group_name=f"mod3={channel % 3}",
                target=target,
                model=RUN_ID,
                call="off_target" if ejected else "on_target" if wanted else "undecided",
                probability=0.005 if ejected else 0.995,
                leaf=names[leaf],
                leaf_probabilities=bytes(4 * len(LEAVES)),
                action=Action.EJECT if ejected else Action.KEEP,
                reason=Reason.UNWANTED if ejected else Reason.WANTED if wanted else Reason.CONTROL,
                answer=Answer.SUCCESS if ejected else Answer.NOT_ASKED,
                barcode=f"bc_{random.randint(1, 4)}",
            )
        )
    return rows
