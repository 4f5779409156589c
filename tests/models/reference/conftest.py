import numpy as np
import pytest

from riser_models.reference.index import open_reference


@pytest.fixture
def dna():
    """Random sequence of a given length. It ends in C, so that none of it can pass for a poly(A) tail."""
    rng = np.random.default_rng(0)
    return lambda length: "".join(rng.choice(list("ACGT"), length - 2)) + "CC"


@pytest.fixture
def reference_of(tmp_path):
    """Opens a reference made of texts, or of FASTA records given as {header: sequence}."""

    def build(*contents):
        paths = [tmp_path / f"source{number}" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            is_text = isinstance(content, str)
            path.write_text(content if is_text else "".join(f">{h}\n{s}\n" for h, s in content.items()))
        return open_reference(paths, tmp_path / "cache")

    return build
