"""Call each read of signal files as the live daemon would. If interrupted, run it again to resume."""

import itertools
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import dataclass, field

import numpy as np

from riser_models.bundle import Bundle, default_bundle, load_bundle, shipped_names
from riser_models.inference.calling import Call, CallRule
from riser_models.inference.organism import can_tell_organism, shows_organism
from riser_models.inference.targets import CONTROL_RULE
from riser_models.io.tables import table_text
from riser_models.kits import Kit
from riser_models.playback import LIVE_SAMPLES, Player, ReadCall
from riser_tools.batch.tables import write_read_table
from riser_tools.batch.units import Unit, plan_units
from riser_tools.commands import options, target_options

COLUMNS = ("read_id", "channel", "call", "probability", "decided_at_sample", "tail_start", "tail_end", "gene")
ORGANISM_BATCH_READS = 128


def configure(parser: ArgumentParser) -> None:
    target_options.add_target(parser)
    options.add_output(parser, "FILE.tsv", "the table to write")
    options.add_signal_inputs(parser)
    options.add_model(parser)
    options.add_live_calling(parser)
    parser.add_argument(
        "--eject-other", action="store_true", help="let RNA unlike any known class be called off target"
    )
    parser.add_argument(
        "--full-window", action="store_true", help="never stop early: report the model's final probability"
    )
    options.add_threads(parser)


def run(arguments: Namespace) -> None:
    bundle = load_bundle(arguments.model) if arguments.model else None
    units = plan_units(arguments.inputs, arguments.kit)
    target = target_options.NamedTarget(arguments)
    job = Classification(bundle, target, arguments)
    bundles = [bundle] if bundle else map(load_bundle, shipped_names())
    call_options = {
        name: value for name, value in vars(arguments).items() if name not in ("inputs", "threads", "output")
    }
    settings = call_options, target.fingerprint, [each.manifest for each in bundles]
    calls = [call.label for call in Call]
    write_read_table(job, settings, units, arguments.threads, arguments.output, COLUMNS, calls)
    job.warn_of_other_organism(units[0])


@dataclass
class Classification:
    """Turns a batch of reads into table rows. Without a bundle, each kit gets the one shipped for it."""

    bundle: Bundle | None
    target: target_options.NamedTarget
    arguments: Namespace
    _players: dict[Kit, tuple[Player, CallRule]] = field(default_factory=dict, repr=False)

    def __call__(self, unit: Unit) -> bytes:
        calls = []
        reads = unit.reads(None if self.arguments.full_window else LIVE_SAMPLES)
        for kit, reads_of_kit in itertools.groupby(reads, lambda read: read.kit):
            assert kit is not None
            player, rule = self._player(kit)
            calls += player.play(reads_of_kit, rule)
        return table_text(map(_row, calls)).encode()

    def warn_of_other_organism(self, unit: Unit) -> None:
        """Warn if the reads do not show the model's organism: the daemon would then eject none by class."""
        reads = unit.reads(LIVE_SAMPLES)
        first = next(reads, None)
        if not first or not first.kit:
            return
        bundle = self.bundle or default_bundle(first.kit)
        if not can_tell_organism(bundle.manifest) or not self.target.parts(bundle).classes:
            return
        alike = (read for read in itertools.chain([first], reads) if read.kit == first.kit)
        player, probabilities = Player(bundle), []
        while batch := list(itertools.islice(alike, ORGANISM_BATCH_READS)):
            probabilities += [call.class_probabilities for call in player.play(batch, CONTROL_RULE)]
            if shows_organism(bundle.manifest, np.array(probabilities)):
                return
        print(
            f"The first {len(probabilities):,} reads give no evidence of a {bundle.manifest.organism} "
            f"sample. The classes of {bundle.manifest.name} may be wrong for them, and the daemon would "
            "eject no read by class. For another species, name genes of its --reference.",
            file=sys.stderr,
        )

    def _player(self, kit: Kit) -> tuple[Player, CallRule]:
        if kit not in self._players:
            bundle = self.bundle or default_bundle(kit)
            given = self.arguments
            rule = self.target.resolve(bundle, given.preset, given.threshold, not given.eject_other).rule
            self._players[kit] = Player(bundle, given.chunk_seconds, given.full_window), rule
        return self._players[kit]


def _row(read: ReadCall) -> tuple[object, ...]:
    probability = None if read.probability is None else f"{read.probability:.7g}"
    timing = read.decided_at_sample, read.tail_start, read.tail_end
    return read.read_id, read.channel or None, read.call.label, probability, *timing, read.gene
