"""The start regions that the RNA classifier is trained to recognise one by one.

A region is a stretch of 64 bases of one transcript, in which a read can start. The classifier has one output
for each of the commonest regions, and one for the remaining reads of each class. Naming the region teaches it
far more than naming the class, and a read that it does not recognise stays at the prior odds.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from riser_models.arrays import Floats, Ints
from riser_models.synthesis.transcriptome import Molecules, Transcriptome

REGION_BASES = 64
OVERSAMPLED_SHARE = 0.8  # Of a class's training reads, those that start in a region with its own output.


@dataclass(frozen=True)
class StartRegions:
    first_regions: Ints  # For each transcript, the number of the region at its 3' end.
    outputs: Ints  # For each region, the classifier's output.
    counts: tuple[int, ...]  # For each class, how many regions have their own output.

    @classmethod
    def commonest(cls, transcriptome: Transcriptome, count: int, class_count: int) -> Self:
        sizes = np.diff(transcriptome.ends, prepend=0) // REGION_BASES + 2
        classes = np.repeat(transcriptome.class_indices, sizes)
        shared = cls(sizes.cumsum() - sizes, classes, (0,) * class_count)
        chosen = np.argsort(-shared._region_weights(transcriptome), kind="stable")[:count]
        outputs = classes.copy()
        outputs[chosen[np.argsort(classes[chosen], kind="stable")]] = class_count + np.arange(len(chosen))
        return cls(
            shared.first_regions, outputs, tuple(np.bincount(classes[chosen], None, class_count).tolist())
        )

    def outputs_of(self, molecules: Molecules) -> Ints:
        regions = self.first_regions[molecules.transcripts] + molecules.offsets // REGION_BASES
        return np.asarray(self.outputs[regions])

    def log_priors(self, transcriptome: Transcriptome) -> Floats:
        """The logarithm of each output's share of the reads."""
        weights = np.bincount(self.outputs, self._region_weights(transcriptome))
        return np.asarray(np.log(weights / weights.sum() + 1e-9), np.float32)

    def oversampled(self, transcriptome: Transcriptome, class_index: int) -> Transcriptome:
        """Draw more of one class's reads from its learnt regions, and more evenly.

        At their natural abundance, most of those regions would be seen too rarely to be learnt.
        """
        sites = transcriptome.sites.copy()
        regions = self._site_positions(transcriptome) // REGION_BASES
        in_class = transcriptome.class_indices[transcriptome.site_transcripts] == class_index
        learnt = in_class & (self.outputs[regions] >= len(self.counts)) & (sites["span"] <= REGION_BASES)
        total = sites["weight"][in_class].sum()
        sites["weight"][learnt] /= np.sqrt(self._region_weights(transcriptome)[regions[learnt]])
        for part, share in ((learnt, OVERSAMPLED_SHARE), (in_class & ~learnt, 1 - OVERSAMPLED_SHARE)):
            sites["weight"][part] *= total * share / sites["weight"][part].sum()
        return replace(transcriptome, sites=sites)

    def _site_positions(self, transcriptome: Transcriptome) -> Ints:
        """Where each site begins, if all regions are laid end to end."""
        owners = transcriptome.site_transcripts
        offsets = transcriptome.sites["first"] - transcriptome.firsts[owners]
        return np.asarray(self.first_regions[owners] * REGION_BASES + offsets)

    def _region_weights(self, transcriptome: Transcriptome) -> np.ndarray:
        sites, size = transcriptome.sites, len(self.outputs) * REGION_BASES
        positions, density = self._site_positions(transcriptome), sites["weight"] / sites["span"]
        steps = np.bincount(positions, density, size) - np.bincount(positions + sites["span"], density, size)
        return np.asarray(steps.cumsum().reshape(-1, REGION_BASES).sum(axis=1).clip(0))
