import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Quant

from support.files import cut
from support.jobs import check, faults, listed, opened, values_of
from support.llamas import meta_weights, write_gguf
from weighbridge.engine.checkpoints.formats import ggml_types

SCANNED = [Quant(type_id) for type_id, dtype in ggml_types.TYPES.items() if dtype.scale_offsets]


def values_from_gguf_package(files):
    tensors = [tensor for file in files for tensor in gguf.GGUFReader(file).tensors]
    return {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in tensors}


@pytest.fixture
def splits(tmp_path):
    return write_gguf(tmp_path / "m.gguf", meta_weights(), split_max_tensors=8, small_first_shard=True)


def test_the_table_of_types_agrees_with_the_package():
    ours = {type_id: (dtype.block, dtype.bits // 8) for type_id, dtype in ggml_types.TYPES.items()}
    assert ours == {type_id: gguf.GGML_QUANT_SIZES[Quant(type_id)] for type_id in ours}


@pytest.mark.parametrize("quant", [None, Quant.BF16, Quant.Q4_0, Quant.Q5_1, Quant.Q8_0, Quant.MXFP4], ids=str)
@pytest.mark.parametrize(
    "splitting", [{}, {"split_max_tensors": 8, "small_first_shard": True}], ids=["single", "split"]
)
def test_values_agree_with_the_package(quant, splitting, tmp_path):
    files = write_gguf(tmp_path / "m.gguf", meta_weights(), quant=quant, **splitting)
    np.testing.assert_equal(values_of(files[-1]), values_from_gguf_package(files))
    assert check(tmp_path).findings == ()


@pytest.mark.parametrize("quant", SCANNED, ids=lambda quant: quant.name)
def test_the_scan_flags_the_blocks_that_dequantise_to_nothing_finite(quant, tmp_path):
    block, size_bytes = gguf.GGML_QUANT_SIZES[quant]
    raw = np.random.default_rng(0).integers(0, 256, (700, 4 * size_bytes), np.uint8)
    files = write_gguf(tmp_path / "m.gguf", {"w": (raw, quant)})
    with np.errstate(all="ignore"):
        bad = ~np.isfinite(values_from_gguf_package(files)["w"]).reshape(-1, block).any(1)
    bad = raw.reshape(-1, size_bytes)[:, 0] == 0xFF if quant == Quant.MXFP4 else bad  # The package reads NaN as 2¹²⁷.
    (found,) = check(files[0]).non_finite
    assert found.nan_count + found.inf_count == block * bad.sum()
    assert min(filter(None, (found.first_nan, found.first_inf))) == divmod(block * int(bad.argmax()), 4 * block)


def test_one_check_reports_a_missing_a_truncated_and_a_misnamed_shard(splits):
    splits[1].replace(splits[2])
    cut(splits[3], 100)
    assert faults(splits[0]) == list(
        zip(("part-missing", "parts-disagree", "file-truncated"), (path.name for path in splits[1:]), strict=True)
    )


def test_a_renamed_shard_is_not_taken_for_the_whole_model(splits):
    assert faults(splits[1].rename(splits[1].with_name("other.gguf"))) == [("part-missing", "other.gguf")]


@pytest.mark.parametrize("first", [0, 1])
def test_concatenated_shards_are_reported(first, splits, tmp_path):
    (tmp_path / "all.gguf").write_bytes(b"".join(path.read_bytes() for path in splits[first:]))
    assert faults(tmp_path / "all.gguf") == [("splits-concatenated", "all.gguf")]


@pytest.mark.parametrize("names", [("x.gguf.part1of2", "x.gguf.part2of2"), ("x.gguf-split-a", "x.gguf-split-b")])
def test_a_byte_split_is_one_finding(names, tmp_path):
    (path,) = write_gguf(tmp_path / "x.gguf", meta_weights())
    (tmp_path / names[0]).write_bytes(path.read_bytes()[:5000])
    (tmp_path / names[1]).write_bytes(path.read_bytes()[5000:])
    path.unlink()
    assert faults(tmp_path) == [("byte-split", names[0])]
    assert "piece 2 of 2" in check(tmp_path / names[1]).findings[0].message


def test_a_merged_file_under_any_name_is_healthy_and_two_in_a_folder_stay_apart(tmp_path):
    (path,) = write_gguf(
        tmp_path / "a.gguf", meta_weights(), describe=lambda writer: writer.add_uint16("split.count", 0)
    )
    write_gguf(tmp_path / "b.gguf", meta_weights())
    assert ([part.name for part in opened(tmp_path).shards], faults(tmp_path)) == (["a.gguf"], [])
    assert check(path.rename(tmp_path / "sha256-0123")).findings == ()


def test_an_unknown_type_is_unchecked_but_not_broken(tmp_path):
    (path,) = write_gguf(tmp_path / "m.gguf", {"new": np.ones((4, 8), "i1"), "old": np.full(3, np.inf, "f4")})
    raw = bytearray(path.read_bytes())
    raw[raw.index(b"new") + 3 + 4 + 16] = 99
    path.write_bytes(raw)
    assert [(f.code, f.tensor) for f in check(path).findings] == [("inf-values", "old"), ("type-unchecked", "new")]
    assert listed(path)["new"].shape == (4, 8)
