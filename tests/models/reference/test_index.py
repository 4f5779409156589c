import gzip
import os
import subprocess
import sys
from pathlib import Path

import pytest

from riser_models.errors import InputError
from riser_models.reference.index import open_reference
from riser_models.sequences import decode


@pytest.fixture
def source(tmp_path, dna):
    (tmp_path / "a.fa").write_text(f">one\n{dna(500)}\n")
    return tmp_path / "a.fa"


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "a cache?#"


def bases_file(cache):
    [path] = cache.glob("*/bases.u8")
    return path.stat().st_ino, path.stat().st_mtime_ns


def test_it_is_indexed_once_and_again_when_the_source_changes(source, cache):
    old, written = open_reference([source], cache), bases_file(cache)
    assert open_reference([source], cache).knows("one") and bases_file(cache) == written
    before = source.stat()
    source.write_text(source.read_text().replace("one", "two"))
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    new = open_reference([source], cache)
    assert new.knows("two") and not new.knows("one")
    assert old.select(["one"]).total_bases == 500
    assert len(list(cache.glob("*/"))) == 1


@pytest.mark.parametrize("damage", [lambda old: old[:-1], lambda old: b"\1" + old[1:], None])
def test_any_damaged_file_is_rebuilt(damage, source, cache):
    expected = open_reference([source], cache).select(["one"])
    for path in sorted(cache.glob("*/*")):
        sound = path.read_bytes()
        path.unlink()
        if damage:
            path.write_bytes(damage(sound))
        assert open_reference([source], cache).select(["one"]) == expected
        assert path.read_bytes() == sound


@pytest.mark.parametrize("in_subprocess", [False, True])
def test_a_bad_source_leaves_nothing_behind(in_subprocess, source, cache):
    source.write_bytes(gzip.compress(source.read_bytes() * 200)[:-20])
    with pytest.raises(InputError, match=r"^\S+a\.fa is truncated"):
        open_reference([source], cache, in_subprocess=in_subprocess)
    assert [path.suffix for path in cache.iterdir()] == [".lock"]


def test_a_folder_stands_for_its_files(source, cache):
    (source.parent / "b.fasta").write_text(">two\n" + "ACGTTGCA" * 20)
    assert len(list(open_reference([source.parent, source], cache).transcripts())) == 2


def test_unusable_paths(source, cache, tmp_path):
    (tmp_path / "empty").mkdir()
    for sources, folder, message in [
        ([tmp_path / "absent"], cache, "cannot read"),
        ([tmp_path / "empty"], cache, "no FASTA, GTF or GFF3 files under"),
        ([Path(os.devnull)], cache, "is not a file"),
        ([], cache, "at least one"),
        ([source], source, "cannot keep the reference's index"),
    ]:
        with pytest.raises(InputError, match=message):
            open_reference(sources, folder)


def test_two_processes_index_at_once(source, cache):
    program = (
        "import sys; from pathlib import Path; from riser_models.reference.index import open_reference; "
        "reference = open_reference([Path(sys.argv[1])], Path(sys.argv[2]), in_subprocess=True); "
        "assert reference.select(['one']).total_bases == 500"
    )
    children = [subprocess.Popen([sys.executable, "-c", program, source, cache]) for _ in range(2)]
    assert [child.wait() for child in children] == [0, 0]
    [transcript] = open_reference([source], cache).transcripts()
    assert decode(transcript.bases) in source.read_text()
