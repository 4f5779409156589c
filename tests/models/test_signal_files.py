import dataclasses
import shutil

import h5py
import numpy as np
import pod5
import pyslow5
import pytest
import vbz_h5py_plugin  # noqa: F401

from riser_models.errors import InputError
from riser_models.kits import RNA002, RNA004
from riser_models.signal_files import read_parts, read_signals, split_inputs, write_pod5
from tests.level_model import level_read

VBZ = {"compression": 32020, "compression_opts": (0, 2, 1, 1)}
TAGS = {"sequencing_kit": "sqk-rna002"}


def noisy_reads(lengths, **fields):
    rng = np.random.default_rng(0)
    return [
        dataclasses.replace(level_read(number, **fields), adc=rng.integers(-900, 900, length, np.int16))
        for number, length in enumerate(lengths)
    ]


def facts(reads):
    return [
        (*dataclasses.astuple(read)[:7], read.adc.dtype, read.adc.tobytes(), read.synthetic) for read in reads
    ]


def write_fast5(path, reads, single=False):
    with h5py.File(path, "w") as file:
        for read in reads:
            context = file.create_group("UniqueGlobalKey" if single else f"read_{read.read_id}")
            raw = file.create_group("Raw/Reads/Read_1") if single else context.create_group("Raw")
            raw.attrs.update(read_id=np.bytes_(read.read_id), start_time=read.start_sample)
            raw.create_dataset("Signal", data=read.adc, **VBZ)
            context.create_group("context_tags").attrs.update(TAGS)
            context.create_group("channel_id").attrs.update(
                channel_number=str(read.channel),
                digitisation=8192.0,
                range=2048.0,
                offset=10.0,
                sampling_rate=3012.0,
            )


def write_slow5(path, reads):
    file = pyslow5.Open(str(path), "w")
    file.write_header(dict(TAGS))
    for read in reads:
        record, aux = file.get_empty_record(aux=True)
        record |= {
            "read_id": read.read_id,
            "read_group": 0,
            "signal": read.adc,
            "len_raw_signal": len(read.adc),
        }
        record |= {"digitisation": 8192.0, "range": 2048.0, "offset": 10.0, "sampling_rate": 3012.0}
        file.write_record(
            record, aux | {"channel_number": str(read.channel), "start_time": read.start_sample}
        )
    file.close()


WRITERS = {"pod5": write_pod5, "fast5": write_fast5, "slow5": write_slow5, "blow5": write_slow5}
every_format = pytest.mark.parametrize("suffix", WRITERS)


@every_format
def test_every_format_gives_the_same_reads_whole_cut_or_in_parts(tmp_path, suffix):
    reads, path = noisy_reads([900, 110_000, 1, 3000, 40], synthetic=False), tmp_path / f"reads.{suffix}"
    WRITERS[suffix](path, reads)
    assert facts(read_signals([path])) == facts(reads)
    cut = [dataclasses.replace(read, adc=read.adc[:1000]) for read in reads]
    assert facts(read_signals([path], max_samples=1000)) == facts(cut)
    parts = split_inputs([path], part_reads=2)
    assert [part.read_count for part in parts] == [2, 2, 1]
    assert facts(read for _, read in read_parts(parts)) == facts(reads)
    assert list(tmp_path.iterdir()) == [path]


@every_format
@pytest.mark.parametrize("kept", [0, 0.01, 0.6, 0.9999])
def test_a_truncated_file_is_refused_before_any_read(tmp_path, suffix, kept):
    path = tmp_path / f"reads.{suffix}"
    WRITERS[suffix](path, noisy_reads([5000] * 4))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(InputError, match=f"reads.{suffix} is truncated"):
        next(read_signals([path]))


@pytest.mark.parametrize("suffix", ["slow5", "blow5"])
def test_a_damaged_record_does_not_pass_for_the_end_of_the_file(tmp_path, suffix):
    path = tmp_path / f"reads.{suffix}"
    write_slow5(path, noisy_reads([5000] * 3))
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 20] = b"x" * 20
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        list(read_signals([path]))


def test_pod5_keeps_kits_empty_reads_and_the_synthetic_mark_across_batches(tmp_path):
    reads = noisy_reads([0, *[50] * 1100])
    reads[7] = dataclasses.replace(reads[7], kit=RNA004, sample_rate_hz=4000, synthetic=False)
    reads[8] = dataclasses.replace(reads[8], kit=None)
    assert write_pod5(tmp_path / "a.pod5", iter(reads)) == len(reads)
    assert facts(read_signals([tmp_path])) == facts(reads)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_uncompressed_pod5(tmp_path):
    reads = noisy_reads([700, 30])
    write_pod5(tmp_path / "a.pod5", reads)
    plain = tmp_path / "b.pod5"
    with (
        pod5.Reader(tmp_path / "a.pod5") as source,
        pod5.Writer(plain, signal_compression_type=pod5.SignalType.UncompressedSignal) as writer,
    ):
        writer.add_reads([record.to_read() for record in source])
    assert facts(read_signals([plain])) == facts(reads)


def test_a_failed_write_leaves_nothing(tmp_path):
    with pytest.raises(ValueError, match="UUID"):
        write_pod5(tmp_path / "a.pod5", [level_read(0), dataclasses.replace(level_read(1), read_id="one")])
    assert not list(tmp_path.iterdir())


def test_folders_are_searched_in_order_and_each_file_is_read_once(tmp_path):
    reads = noisy_reads([10, 20], synthetic=False)
    write_pod5(tmp_path / "a" / "deep" / "1.POD5", reads[:1])
    write_fast5(tmp_path / "b.fast5", reads[1:], single=True)
    shutil.copy(tmp_path / "b.fast5", tmp_path / "._b.fast5")
    (tmp_path / "report.txt").touch()
    assert facts(read_signals([tmp_path, tmp_path / "b.fast5"])) == facts(reads)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gone.pod5", "does not exist"),
        ("empty", "no POD5"),
        ("a.bam", "not a POD5"),
        ("none.pod5", "no reads"),
    ],
)
def test_inputs_without_reads(tmp_path, name, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "a.bam").touch()
    write_pod5(tmp_path / "none.pod5", [])
    with pytest.raises(InputError, match=message):
        list(read_signals([tmp_path / name]))


@pytest.mark.parametrize(("name", "kit"), [("actb_rna001", RNA002), ("trna_rna004", RNA004)])
def test_real_pod5_agrees_with_the_library(data_dir, name, kit):
    path = data_dir / "reads" / f"{name}.pod5"
    with pod5.Reader(path) as file:
        for ours, theirs in zip(read_signals([path]), file, strict=True):
            assert (ours.read_id, ours.channel) == (str(theirs.read_id), theirs.pore.channel)
            assert (ours.kit, ours.start_sample, ours.synthetic) == (kit, theirs.start_sample, False)
            np.testing.assert_allclose(ours.signal_pa, theirs.signal_pa, rtol=1e-6)


def test_real_fast5_and_blow5(data_dir):
    *promethion, single = read_signals([data_dir / "formats"])
    assert [(read.kit, read.sample_rate_hz) for read in promethion] == [(RNA002, 3000)] * 8
    repacked = next(read_signals([data_dir / "reads" / "actb_rna001.pod5"]))
    np.testing.assert_allclose(single.signal_pa, repacked.signal_pa, rtol=1e-6)
