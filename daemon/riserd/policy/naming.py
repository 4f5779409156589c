"""Looks up the genes and files that a rule names, and ties each name to stored sequences by their digest.

This happens once, at the user's request. From then on the rule needs neither the files nor the reference.
"""

from collections.abc import Mapping, Sequence
from pathlib import PurePath

from riser_models.errors import InputError
from riser_models.inference.manifest import Manifest
from riser_models.inference.targets import class_names
from riser_models.kits import KITS, Kit
from riser_models.reference import target_files
from riser_models.reference.catalogue import SEQUENCE_CLASSES
from riser_models.reference.targets import goes_by_sequence, split_names, tells_ncrna_from_mrna
from riser_models.sequences import SequenceSet
from riserd.policy.catalogue import Catalogue
from riserd.policy.matching import require_matcher
from riserd.policy.reference import ReferenceLoader
from riserd.policy.rules import FILE_MARK, Rule, parse, whole_reference_keys
from riserd.policy.sequences import SequenceStore, stored_sequences

MAX_SEPARATE_GENES = 8  # More are stored, and shown, as one set.
MAX_FILE_NAME_LENGTH = 36


class TargetNames:
    def __init__(self, catalogue: Catalogue, reference: ReferenceLoader, store: SequenceStore) -> None:
        self._catalogue = catalogue
        self._reference = reference
        self._store = store

    def store_file(self, name: str, kind: str, text: str) -> tuple[str, SequenceSet]:
        """Returns the name that stands for the file in rules, and its sequences."""
        if not kind:
            is_bed = name.lower().removesuffix(".gz").endswith(".bed")
            kind = "bed" if is_bed else "fasta" if text.lstrip("\ufeff \r\n").startswith(">") else "genes"
        if kind == "fasta":
            sequences = target_files.parse_fasta_target(text, name)
            if self._reference.state in ("ready", "indexing"):
                sequences = self._reference.get("").mask_repeats(sequences)
        elif kind == "bed":
            reference = self._reference.get("to use a BED file")
            sequences = reference.select(reference.genes_in(target_files.parse_bed(text, name)))
        elif kind == "genes":
            reference = self._reference.get("to name genes")
            sequences = reference.select(target_files.parse_gene_list(text, name, reference.knows))
        else:
            raise InputError(f"unknown kind of file {kind[:20]!r}; choose from genes, fasta, bed")
        self._store.save(sequences)
        return _label(PurePath(name).name[:MAX_FILE_NAME_LENGTH], sequences), sequences

    def with_digests(
        self, rule: Rule, model: str, kit: Kit | None, files: Mapping[str, Mapping[str, str]]
    ) -> Rule:
        """The rule with the digests that it needs. `kit` is None while the run's is unknown.

        `files` has the name and digest that `store_file` gave for each "@path" among the rule's classes.
        """
        if rule.is_control:
            return rule
        name, kits = rule.model or model, [kit] if kit else KITS
        try:
            bundles = [self._catalogue.named(name)] if name else map(self._catalogue.default_for, kits)
            manifests = [bundle.manifest for bundle in bundles]
        except InputError:  # The compiler says why, unless the rule can do with the model that is in use.
            return rule
        if manifests[0].task != "class":  # The compiler refuses it.
            return rule
        sent = {file.get("name"): file.get("digest") for file in files.values()}
        claimed = rule.sequences | parse(Rule, {"sequences": sent}).sequences
        known = {name: digest for name, digest in claimed.items() if self._store.has(digest)}
        digests: dict[str, str] = {}

        def look_up(names: Sequence[str]) -> tuple[str, ...]:
            names = [files[name]["name"] if name in files else name for name in names]
            return self._add_digests(list(dict.fromkeys(names)), rule, manifests, known, digests)

        per_barcode = {
            barcode: own.but(classes=look_up(own.classes)) for barcode, own in rule.per_barcode.items()
        }
        classes = look_up(rule.classes)
        if digests:
            require_matcher(self._store.state_dir)
        return rule.but(classes=classes, per_barcode=per_barcode, sequences=digests)

    def _add_digests(
        self,
        names: list[str],
        rule: Rule,
        manifests: list[Manifest],
        known: dict[str, str],
        digests: dict[str, str],
    ) -> tuple[str, ...]:
        """Put into `digests` the digest of each name that is matched, from `known` or else the reference.

        Returns the names as they are stored.
        """
        every_class = [*(name for one in manifests for name in class_names(one)), *SEQUENCE_CLASSES]
        spelling = {name.casefold(): name for name in reversed(every_class)}
        classes = list(
            dict.fromkeys(spelling[name.casefold()] for name in names if name.casefold() in spelling)
        )
        stored = {name: known[name] for name in names if name in known and name.casefold() not in spelling}
        if genes := [name for name in names if name not in stored and name.casefold() not in spelling]:
            stored |= self._store_genes(genes, rule, manifests[0])
        digests |= stored
        result = (*classes, *stored)

        keys = whole_reference_keys(result)
        if all(key in known for key in keys):
            digests |= {key: known[key] for key in keys}
        elif self._reference.files and not rule.threshold and tells_ncrna_from_mrna(manifests[0], classes):
            parts = split_names(manifests[0], classes, self._reference.get(f"to select {'+'.join(classes)}"))
            if parts.others:
                own = set(stored_sequences(self._store.state_dir, stored.values()).genes)
                others = SequenceSet(each for each in parts.others if each.gene not in own)
                digests |= zip(keys, map(self._store.save, (parts.sequences, others)), strict=True)
        if keys[0] not in digests:
            for name in classes:
                digests |= {name: known[name]} if name in known else self._store_class(name, rule, manifests)
        return result

    def _store_genes(self, genes: list[str], rule: Rule, manifest: Manifest) -> dict[str, str]:
        """Store these genes. Returns the digest of each, or of all under one label if they are many."""
        for name in genes:
            if name.startswith(FILE_MARK) or (name in rule.sequences and name.endswith(")")):
                raise InputError(f"this daemon has no sequences for {name!r}; name the file or genes again")
        classes = ", ".join(class_names(manifest))
        reference = self._reference.get(
            f"unknown class {genes[0]!r}; {manifest.name} knows {classes}; to name genes"
        )
        try:
            together = reference.select(genes)
        except InputError as error:
            raise InputError(f"{error}; the classes of {manifest.name} are {classes}") from error
        if len(genes) > MAX_SEPARATE_GENES:
            label = _label(f"{together.genes[0][: MAX_FILE_NAME_LENGTH - 3]}...", together)
            return {label: self._store.save(together)}
        spelling = {gene.casefold(): gene for gene in together.genes} | {
            gene: gene for gene in together.genes
        }
        digests = {name: self._store.save(reference.select([name])) for name in genes}
        return {
            spelling.get(name) or spelling.get(name.casefold(), name): digest
            for name, digest in digests.items()
        }

    def _store_class(self, name: str, rule: Rule, manifests: list[Manifest]) -> dict[str, str]:
        """Store a class's sequences, and return {name: digest}. Empty if the class model is to call it."""
        by_sequence = [goes_by_sequence(manifest, name) for manifest in manifests]
        if not (name in SEQUENCE_CLASSES and self._reference.files and any(by_sequence)):
            return {}
        model_may_serve = rule.accept_unvalidated or not all(by_sequence)
        try:
            return {name: self._store.save(self._reference.get(f"to match {name}").select_class(name))}
        except InputError:
            if model_may_serve and self._reference.state != "indexing":
                return {}
            raise


def _label(stem: str, sequences: SequenceSet) -> str:
    """A set's name. It has some of the digest, so that an edited file is another target in reports."""
    count = len(sequences.genes)
    return f"{stem} ({count} gene{'s' * (count != 1)}, {sequences.digest[:6]})"
