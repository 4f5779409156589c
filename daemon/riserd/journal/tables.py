"""The SQL that writes a journal."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

from riserd.database import open_database
from riserd.decisions import Decision, Verdict
from riserd.journal import format_1
from riserd.journal.counts import Kinds, followed_matches
from riserd.journal.reader import row_count
from riserd.journal.schema import (
    CODED,
    FORMAT_VERSION,
    KIND_COLUMNS,
    NOTE_COLUMNS,
    READ_COLUMNS,
    SCHEMA,
    SPANS_SECONDS,
    Kind,
    Note,
)

kind_of = attrgetter(*Kind._fields)

ADD_READS = "ON CONFLICT DO UPDATE SET reads = reads + excluded.reads"
EVERY_SPAN = ", ".join(f"({span}, ?1 - ?1 % {span}, ?2, ?3, ?4)" for span in SPANS_SECONDS)
ADD_TALLY = f"INSERT INTO tallies VALUES {EVERY_SPAN} {ADD_READS}, samples = samples + excluded.samples"
# A restarted daemon notes everything again, and the first version stays, unless that was empty.
ON_NOTE_CONFLICT = {"run": "UPDATE SET value = excluded.value WHERE value = ''"}


class Tables:
    """An open journal, in the current format. One thread at a time may use it."""

    def __init__(self, path: Path) -> None:
        self.database = open_database(path, SCHEMA, FORMAT_VERSION, [format_1.migrate])
        self.database.execute("PRAGMA synchronous = NORMAL")
        self._codes: dict[str | None, int] = dict(self.database.execute("SELECT name, id FROM names"))
        self.row_count = row_count(self.database)
        self.kinds = Kinds()
        for stored in self.database.execute(f"SELECT {KIND_COLUMNS} FROM kinds ORDER BY id"):
            self.kinds.add(Kind(*stored))

    def close(self) -> None:
        self.database.close()

    def write(self, decisions: Sequence[Decision], notes: Sequence[Note] = ()) -> None:
        """Store rows and their tallies in one transaction, so that the two always agree."""
        codes = dict(self._codes)
        with self.database:
            for table, values in notes:
                row = [values.get(column) for column in NOTE_COLUMNS[table]]
                self._insert(table, [row], f"ON CONFLICT DO {ON_NOTE_CONFLICT.get(table, 'NOTHING')}")
            if decisions:
                self._insert_coded("coded_reads", READ_COLUMNS, decisions, codes)
                numbered = enumerate(decisions, self.row_count + 1)
                if verdicts := [(number, *one) for number, row in numbered for one in row.verdicts]:
                    self._insert_coded("coded_verdicts", ("read_row", *Verdict._fields), verdicts, codes)
                self._write_tallies(decisions)
        self._codes = codes
        self.row_count += len(decisions)

    def _insert(self, table: str, rows: Sequence[Sequence[Any]], on_conflict: str = "") -> None:
        places = ", ".join("?" * len(rows[0]))
        self.database.executemany(f"INSERT INTO {table} VALUES ({places}) {on_conflict}", rows)

    def _insert_coded(
        self, table: str, names: Sequence[str], rows: Sequence[Sequence[Any]], codes: dict[str | None, int]
    ) -> None:
        """`names` are the table's columns. Any further fields of a row are left out."""
        columns: dict[str, Sequence[Any]] = dict(zip(names, zip(*rows, strict=True), strict=False))
        for column in CODED.intersection(names):
            for name in set(columns[column]) - {None} - codes.keys():
                codes[name] = len(codes)
                self._insert("names", [(codes[name], str(name))])
            columns[column] = list(map(codes.get, columns[column]))
        self._insert(table, list(zip(*columns.values(), strict=True)))

    def _write_tallies(self, decisions: Sequence[Decision]) -> None:
        samples = defaultdict(list)
        for row in decisions:
            samples[int(row.decided_at), kind_of(row)].append(row.samples)
        tallies = [
            (second, self.kinds.add(Kind(*kind)), len(lengths), sum(lengths))
            for (second, kind), lengths in samples.items()
        ]
        self.database.executemany(ADD_TALLY, tallies)
        (stored,) = self.database.execute("SELECT coalesce(max(id) + 1, 0) FROM kinds").fetchone()
        if new_kinds := self.kinds.listed[stored:]:
            self._insert("kinds", [(number, *kind) for number, kind in enumerate(new_kinds, stored)])
        if genes := Counter((row.gene, self.kinds.add(Kind(*kind_of(row)))) for row in decisions if row.gene):
            self._insert("gene_tallies", [(*key, reads) for key, reads in genes.items()], ADD_READS)
        if matches := Counter(followed_matches(decisions)):
            self._insert("match_tallies", [(*key, reads) for key, reads in matches.items()], ADD_READS)
