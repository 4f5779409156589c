"""Sorts the names in a target into classes, which a model calls, and sequences, which are matched."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from riser_models.errors import InputError
from riser_models.inference.manifest import Manifest
from riser_models.inference.targets import class_names, has_real_evidence
from riser_models.reference.catalogue import SEQUENCE_CLASSES, Reference
from riser_models.sequences import SequenceSet

# A target that covers the whole reference is cut to about this size, keeping the 3' end of each sequence.
WHOLE_REFERENCE_BASES = 48_000_000


@dataclass(frozen=True)
class TargetParts:
    """A target, divided into what the class model calls and what is matched by sequence."""

    classes: tuple[str, ...] = ()  # Names for `Bundle.target`.
    sequences: SequenceSet = field(default_factory=SequenceSet)
    # If there are any, a read is off target only if it matches one of these. See `TargetIndex`.
    others: SequenceSet = field(default_factory=SequenceSet)
    matched_classes: tuple[str, ...] = ()  # The class names that `sequences` stands for.


def split_names(manifest: Manifest, names: Sequence[str], reference: Reference | None) -> TargetParts:
    """A name that is none of the model's classes is a gene or transcript of the reference.

    Given a reference, classes are matched by sequence too in two cases:

    - `mtRNA`, `globin` and `rRNA`, if the model has no evidence for them from real reads.
    - A target with `ncRNA` but not `mRNA`, which models tell apart only weakly. Reads are then matched
      against the whole reference, and take the class of their gene.
    """
    known = class_names(manifest)
    spelling = {
        name.casefold(): name for name in (*reversed(known), *(SEQUENCE_CLASSES if reference else ()))
    }
    chosen = tuple(dict.fromkeys(spelling[key] for name in names if (key := name.casefold()) in spelling))
    genes = [name for name in names if name.casefold() not in spelling]
    if not reference:
        if genes:
            raise InputError(
                f"unknown class {genes[0]!r}; {manifest.name} knows {', '.join(known)}. "
                "To name genes, give a reference"
            )
        return TargetParts(chosen)
    try:
        sequences = reference.select(genes) if genes else SequenceSet()
    except InputError as error:
        raise InputError(f"{error}. The classes of {manifest.name} are {', '.join(known)}") from error

    if tells_ncrna_from_mrna(manifest, chosen) and reference.has_classes("mRNA", "ncRNA"):
        covered = _classes_of(manifest, chosen)
        inside, outside = reference.split_by_class(covered, sequences.genes, WHOLE_REFERENCE_BASES)
        return TargetParts((), inside | sequences, outside, chosen)

    matched = tuple(name for name in chosen if goes_by_sequence(manifest, name))
    for name in matched:
        sequences |= reference.select_class(name)
    return TargetParts(
        tuple(name for name in chosen if name not in matched), sequences, matched_classes=matched
    )


def goes_by_sequence(manifest: Manifest, name: str) -> bool:
    """Whether this name, on its own, is matched by sequence when there is a reference."""
    spelling = {each.casefold(): each for each in (*class_names(manifest), *SEQUENCE_CLASSES)}
    known = spelling.get(name.casefold())
    return not known or (known in SEQUENCE_CLASSES and not has_real_evidence(manifest, known))


def tells_ncrna_from_mrna(manifest: Manifest, names: Sequence[str]) -> bool:
    """Whether a target of these names includes ncRNA but not mRNA, and so needs the two told apart."""
    classes = _classes_of(manifest, names)
    return "ncRNA" in classes and "mRNA" not in classes


def _classes_of(manifest: Manifest, names: Sequence[str]) -> set[str]:
    known = {name.casefold(): classes for name, classes in reversed(class_names(manifest).items())}
    return {each for name in names for each in known.get(name.casefold(), (name,))}
