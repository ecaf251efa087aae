"""A new format or layout needs only its declaration and an entry in a registry."""

import json
import re

import numpy as np
import pytest

from support.files import cut
from support.jobs import check, faults, listed, result_of, values_of
from weighbridge.engine.api import paths
from weighbridge.engine.api.requests import Inspect
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, unsplit_tensors
from weighbridge.engine.checkpoints.dtypes import BY_NAME, DType
from weighbridge.engine.checkpoints.formats import registry as formats
from weighbridge.engine.checkpoints.formats.format import Format
from weighbridge.engine.checkpoints.layouts import registry as layouts
from weighbridge.engine.checkpoints.layouts.grouping import FileGroup, NamingRule
from weighbridge.engine.checkpoints.layouts.layout import FileLayout
from weighbridge.engine.checkpoints.stored import FileContents, StoredTensor, truncation_error


def dequantise(blocks, dtype):
    return dtype.scale_bytes(blocks).view("<f2").astype("f4") * blocks[:, 2:].view("i1")


# A block of the toy quantised type is a float16 scale and two signed bytes.
TOY_DTYPES = {"f4": BY_NAME["float32"], "toy8": DType("toy8", 32, block=2, scale_offsets=(0,), dequantise=dequantise)}


def read_toy(path, file, size_bytes):
    """Read a file that has a line of magic, a line of JSON, and one tensor."""
    file.readline()
    name, dtype, shape = json.loads(file.readline())
    tensor = StoredTensor(name, TOY_DTYPES[dtype], tuple(shape), file.tell())
    if (missing_bytes := tensor.offset_bytes + tensor.size_bytes - size_bytes) > 0:
        raise truncation_error(path, missing_bytes)
    return FileContents((tensor,))


def write_toy(path, name, values):
    dtype, shape = ("toy8", (2 * len(values),)) if values.dtype.names else ("f4", values.shape)
    path.write_bytes(b"TOY!\n" + json.dumps([name, dtype, shape]).encode() + b"\n" + values.tobytes())
    return path


@pytest.fixture
def toy_format():
    formats.FORMATS.append(Format("toy", "Toy", (".toy",), lambda head: head.startswith(b"TOY!"), read_toy))
    yield
    formats.FORMATS.pop()


@pytest.mark.usefixtures("toy_format")
class TestANewFormat:
    @pytest.mark.parametrize("name", ["weights.toy", "no-suffix"])
    def test_is_found_in_a_folder_inspected_and_checked(self, name, tmp_path):
        values = np.arange(6, dtype="f4").reshape(2, 3)
        path = write_toy(tmp_path / name, "w", values)
        inspection = result_of(Inspect(str(tmp_path)))
        assert (inspection.format, inspection.parameters, listed(path)["w"].shape) == ("toy", 6, (2, 3))
        assert check(tmp_path).findings == ()
        values[1, 2] = np.nan
        (bad,) = check(write_toy(path, "w", values)).non_finite
        assert (bad.tensor, bad.nan_count, bad.first_nan) == ("w", 1, (1, 2))

    def test_has_its_truncated_and_missing_shards_reported(self, tmp_path):
        names = [f"m-0000{number}-of-00003.toy" for number in (1, 2, 3)]
        for name in names[:2]:
            write_toy(tmp_path / name, name, np.ones(4, "f4"))
        cut(tmp_path / names[1], 1)
        assert faults(tmp_path) == [("file-truncated", names[1]), ("part-missing", names[2])]

    def test_has_its_own_quantised_type_decoded_and_scanned(self, tmp_path):
        blocks = np.array([(0.5, (2, -6)), (4, (1, 3))], [("scale", "<f2"), ("levels", "i1", 2)])
        assert values_of(write_toy(tmp_path / "q.toy", "w", blocks))["w"].tolist() == [1, -3, 4, 12]
        blocks["scale"][1] = np.inf
        (bad,) = check(write_toy(tmp_path / "q.toy", "w", blocks)).non_finite
        assert (bad.inf_count, bad.first_inf) == (2, (2,))

    def test_is_named_in_the_messages_about_wrong_files(self, tmp_path):
        (tmp_path / "junk.toy").write_bytes(b"this is not a checkpoint at all")
        assert "ggml or Toy" in check(tmp_path / "junk.toy").findings[0].message
        misnamed = write_toy(tmp_path / "model.safetensors", "w", np.ones(2, "f4"))
        assert "Rename it to .toy" in check(misnamed).findings[0].remedy


@pytest.fixture
def toy_layout(toy_format):
    """Register a layout of two shards, named `left` and `right`."""
    halves = FileGroup(("left", "right"), numbered=True)

    def open_halves(folder, group):
        shards = yield from folder.read_shards(group.files)
        return Checkpoint(folder.path, "halves", shards, unsplit_tensors(shards), folder.all_findings(shards))

    rule = NamingRule(re.compile("left|right"), lambda matches, names: [halves])
    layouts.FILE_LAYOUTS.insert(0, FileLayout(lambda folder, group: group == halves, open_halves, rule))
    yield
    layouts.FILE_LAYOUTS.pop(0)


def test_a_new_layout_opens_from_its_folder_or_any_shard(toy_layout, tmp_path):
    for name in ("left", "right"):
        write_toy(tmp_path / name, name, np.ones(2, "f4"))
    for path in (tmp_path, tmp_path / "right"):
        assert (result_of(Inspect(str(path))).format, list(listed(path))) == ("halves", ["left", "right"])
    (tmp_path / "left").unlink()
    assert faults(tmp_path) == [("part-missing", "left")]


def test_the_front_ends_know_the_suffix_of_every_format():
    """The front ends may not import the formats, so their file dialogs use the list in `api.paths`."""
    assert set(paths.WEIGHT_SUFFIXES) == set(formats.weight_suffixes())
