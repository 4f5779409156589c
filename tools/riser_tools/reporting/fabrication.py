"""A journal of any size, without a run, for timing what reads journals. Its figures mean nothing."""

import json
import math
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from riser_models.kits import RNA004
from riserd.decisions import Action, Answer, Decision, Reason
from riserd.journal.schema import JOURNAL_FILE, SPANS_SECONDS, run_folder
from riserd.journal.tables import Note, Tables

LEAVES = {"mRNA": 0.7, "mt_mRNA": 0.08, "mt_rRNA": 0.15, "rRNA": 0.04, "ncRNA": 0.03}
SPLIT = (("enrich coding", (0, 1)), ("control", ()), ("enrich noncoding", (2, 3, 4)))
PATTERN_READS = 100_000
RUN_ID = ACQUISITION = "fabricated"


def fabricate_journal(
    state_dir: Path, reads: int, channels: int = 3000, hours: float = 72, with_rows: bool = True
) -> Path:
    """The paper's split flow cell. A first stretch of reads is drawn, and SQLite repeats it in time.

    Statistics read nothing but the tallies, so for them the rows, which take gigabytes, need not be repeated.
    """
    path = run_folder(state_dir, "SIM1", RUN_ID) / JOURNAL_FILE
    rounds, rest = divmod(reads, PATTERN_READS)
    shortest = SPANS_SECONDS[0]
    stretch = shortest * math.ceil(hours * 3600 * PATTERN_READS / max(reads, 1) / shortest)
    started_at = time.time() - stretch * reads / PATTERN_READS
    pattern = _draw(min(reads, PATTERN_READS), channels, started_at, stretch / PATTERN_READS)
    with closing(Tables(path)) as tables:
        tables.write(pattern, _notes(channels, started_at))
    if rounds:
        with closing(sqlite3.connect(path)) as database:
            _repeat(database, rounds, stretch, with_rows)
        with closing(Tables(path)) as tables:
            tables.write([_shifted(row, rounds, stretch) for row in pattern[:rest]])
    return path


def _shifted(row: Decision, number: int, stretch_seconds: int) -> Decision:
    return row._replace(
        read_id=f"{number:08x}{row.read_id[8:]}",
        start_sample=row.start_sample + number * stretch_seconds * RNA004.sample_rate_hz,
        decided_at=row.decided_at + number * stretch_seconds,
    )


def _repeat(database: sqlite3.Connection, rounds: int, stretch_seconds: int, with_rows: bool) -> None:
    """Does what `_shifted` and `Tables.write` would, many times faster."""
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
                "FROM pattern_tallies WHERE true ON CONFLICT DO UPDATE "
                "SET reads = reads + excluded.reads, samples = samples + excluded.samples",
                [values | {"span": span} for span in SPANS_SECONDS],
            )


def _notes(channels: int, started_at: float) -> list[Note]:
    facts = {"position": "SIM1", "run_id": RUN_ID, "kit": RNA004.name, "channel_count": channels}
    facts |= {"simulated": True, "flow_cell_id": "", "first_seen_at": started_at}
    groups = [
        {
            "name": f"mod3={third}",
            "target": target,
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
        *(("run", {"key": key, "value": value}) for key, value in facts.items()),
        ("acquisitions", {"acquisition": ACQUISITION, "sample_rate_hz": RNA004.sample_rate_hz}),
        ("policies", policy | {"summary": RUN_ID, "policy": "{}", "groups": json.dumps(groups)}),
        *(("events", {"at": at, "severity": "info", "kind": kind, "message": RUN_ID}) for kind, at in events),
    ]


def _draw(reads: int, channels: int, started_at: float, seconds_apart: float) -> list[Decision]:
    random = np.random.default_rng(0)
    rows, names = [], list(LEAVES)
    for number, (channel, leaf, chunks, barcode) in enumerate(
        zip(
            random.integers(1, channels + 1, reads).tolist(),
            random.choice(len(LEAVES), reads, p=list(LEAVES.values())).tolist(),
            random.integers(2, 7, reads).tolist(),
            random.integers(1, 5, reads).tolist(),
            strict=True,
        )
    ):
        target, wanted = SPLIT[channel % 3]
        ejected, elapsed = bool(wanted) and leaf not in wanted, seconds_apart * number
        rows.append(
            Decision(
                read_id=f"00000000-0000-4000-8000-{number:012x}",
                channel=channel,
                acquisition=ACQUISITION,
                start_sample=round(elapsed * RNA004.sample_rate_hz),
                samples=chunks * RNA004.sample_rate_hz,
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
                barcode=f"bc_{barcode}",
            )
        )
    return rows
