"""Journals and side files whose figures can be worked out by hand."""

import gzip
import json
import random
import time

import pysam

from riser_tools.reporting import page
from riser_tools.reporting.charts import Charts
from riserd.decisions import Decision
from riserd.journal.schema import JOURNAL_FILE, run_folder
from riserd.journal.tables import Tables

RATE_HZ = 1000
LEAVES = ("mRNA", "mt_rRNA", "globin")
TRANSCRIPT_BASES = 1000


# The last is in no reference, and the one before it resembles ACTB.
GENES = {"ACTB": "mRNA", "TP53": "mRNA", "HBB": "globin", "MT-RNR2": "mt_rRNA", "ACTBP": "mRNA", "virus": ""}
SEQUENCES = {gene: "".join(random.Random(gene).choices("ACGT", k=TRANSCRIPT_BASES)) for gene in GENES}
SEQUENCES["ACTBP"] = "".join(base if place % 25 else "A" for place, base in enumerate(SEQUENCES["ACTB"]))


def write_reference(folder, without=()):
    records = (
        f">t_{gene} gene={gene} class={leaf}\n{SEQUENCES[gene]}\n"
        for gene, leaf in GENES.items()
        if leaf and gene not in without
    )
    (path := folder / f"reference{len(without)}.fa").write_text("".join(records))
    return path


def only_charts(monkeypatch, *names):
    """Draw no other chart, since drawing takes most of a page's time."""
    for name in vars(Charts).keys() - {*names}:
        if not name.startswith("_"):
            monkeypatch.setattr(Charts, name, lambda *_: None)
    picture = page._picture
    monkeypatch.setattr(page, "_picture", lambda figure: picture(figure) if figure else "")


def group(name, channels, target="control"):
    rule = {"target": [] if target == "control" else [0], "on_threshold": 0.9, "off_threshold": 0.9}
    fields = {"name": name, "target": target, "channels": list(channels), "model": "made"}
    fields |= (
        {"role": "target", "mode": target.split()[0]} if rule["target"] else {"role": target, "mode": ""}
    )
    return fields | {"leaves": LEAVES, "call_rule": rule}


class MadeRun:
    """Targets are about mRNA. Times are seconds from the run's start, on both clocks."""

    def __init__(self, state_dir, position="X1", run_id="run-1", channels=24):
        self.path = run_folder(state_dir, position, run_id) / JOURNAL_FILE
        self.run_id, self.started_at = run_id, time.time()
        self.dorado = {}
        self.rows, self.truth, self.groups, self.revision = [], {}, [], 0
        info = {"position": position, "run_id": run_id, "kit": "RNA002", "channel_count": channels}
        info |= {"simulated": False, "flow_cell_id": f"FC-{position}", "first_seen_at": self.started_at}
        self.notes = [("run", {"key": key, "value": value}) for key, value in info.items()]
        self.notes.append(("acquisitions", {"acquisition": run_id, "sample_rate_hz": RATE_HZ}))

    def policy(self, second, *groups):
        self.groups, self.revision, at = groups, self.revision + 1, self.started_at + second
        change = {"revision": self.revision, "author": "me", "changed_at": at, "in_force_at": at}
        self.notes.append(
            ("policies", change | {"summary": "", "policy": "{}", "groups": json.dumps(groups)})
        )

    def event(self, second, kind):
        at = self.started_at + second
        self.notes.append(("events", {"at": at, "severity": "info", "kind": kind, "message": kind}))

    def read(self, second, channel, leaf, bases=500, ejected=False, dorado="", **columns):
        """`leaf` is the truth: a class, or for a run folder a gene. `dorado` is the true barcode."""
        own = next(one for one in self.groups if channel in one["channels"])
        read_id = f"{self.run_id}-{len(self.rows)}"
        self.truth[read_id] = leaf, bases, ejected
        self.dorado[read_id] = dorado
        reason = "control" if own["target"] == "control" else "unwanted" if ejected else "wanted"
        row = Decision(
            *(read_id, channel, self.run_id, (second - 3) * RATE_HZ, 3 * RATE_HZ, self.started_at + second),
            *(self.revision, own["name"], own["target"], "made", "undecided", 0.5, leaf, None),
            *("eject" if ejected else "keep", reason, "success" if ejected else ""),
        )
        self.rows.append(row._replace(**columns))

    def save(self):
        tables = Tables(self.path)
        tables.write(self.rows, self.notes)
        tables.close()
        return self

    def write_bam(self, folder):
        """Returns the options that name it. Each read lies on the 3' end of its class's one transcript."""
        bam, fasta = folder / f"{self.run_id}.bam", folder / "transcripts.fa"
        fasta.write_text("".join(f">t_{leaf} gene=G_{leaf} class={leaf}\nACGT\n" for leaf in LEAVES))
        header = {"SQ": [{"SN": f"t_{leaf}", "LN": TRANSCRIPT_BASES} for leaf in LEAVES]}
        with pysam.AlignmentFile(str(bam), "wb", header=header) as file:
            for read_id, (leaf, bases, _) in self.truth.items():
                record = pysam.AlignedSegment(file.header)
                record.query_name, record.query_sequence = read_id, "A" * bases
                record.reference_name, record.reference_start = f"t_{leaf}", TRANSCRIPT_BASES - bases
                record.cigarstring = f"{bases}M"
                file.write(record)
        return ["--bam", bam, "--annotation", fasta]

    def write_run_folder(self, folder, files=1):
        """Each read is its gene's 3' end. As in MinKNOW's files, one that was ejected early is missing."""
        (fastq := folder / "fastq_pass").mkdir(parents=True)
        records = [
            f"@{read_id} ch=1{f' barcode={self.dorado[read_id]}' if self.dorado[read_id] else ''}\n"
            f"{SEQUENCES[gene][-bases:].replace('T', 'U')}\n+\n{'5' * bases}\n"
            for read_id, (gene, bases, ejected) in self.truth.items()
            if not (ejected and bases < 100)
        ]
        for number in range(files):
            text = "".join(records[number::files])
            (fastq / f"FC_pass_{self.run_id}_{number}.fastq.gz").write_bytes(gzip.compress(text.encode(), 1))
        return folder
