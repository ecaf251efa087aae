import math
import os
import zipfile

import pytest
import safetensors
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from packaging.version import Version
from safetensors.torch import load_file, save_file

from support.files import cut, edit_header, shared_sample, write_raw
from support.jobs import check, faults, listed, opened, result_of, returned
from weighbridge.engine.api import errors
from weighbridge.engine.api.requests import Inspect, Load
from weighbridge.engine.loading.weights import load_weights


def read_file(path):
    opened(path).require_readable()


def save(tensors, folder, kind):
    path = folder / ("weights.safetensors" if kind == "safetensors" else "weights.bin")
    if kind == "safetensors":
        save_file(tensors, path)
    else:
        torch.save(tensors, path, _use_new_zipfile_serialization=kind == "zip")
    return path


def assert_loads_as(path, expected):
    weights = {}
    returned(load_weights(opened(path), path, torch.device("cpu"), weights))
    assert weights.keys() == expected.keys()
    for name, tensor in listed(path).items():
        assert (tensor.shape, f"torch.{tensor.dtype}") == (tuple(expected[name].shape), str(expected[name].dtype))
        assert weights[name].tolist() == expected[name].tolist()


SAFETENSORS = Version(safetensors.__version__)
KINDS = pytest.mark.parametrize("kind", ["safetensors", "zip", "legacy"])


@KINDS
def test_every_dtype_and_odd_shape_reads_as_it_was_saved(kind, tmp_path):
    dtypes = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.int8, torch.bool]
    if kind != "legacy":
        dtypes.append(torch.float8_e4m3fn)
    if kind == "zip" or (kind == "safetensors" and SAFETENSORS.release >= (0, 7)):  # Earlier ones cannot save these.
        dtypes += [torch.uint16, torch.complex64]
    tensors = {str(dtype): (torch.rand(3, 5) * 9).to(dtype) for dtype in dtypes}
    tensors |= {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 4)}
    path = save(tensors, tmp_path, kind)
    assert_loads_as(path, tensors)
    assert check(path).findings == ()


@pytest.mark.parametrize("kind", ["zip", "legacy"])
def test_views_parameters_and_nesting_in_a_pickle_read_as_torch_reads_them(kind, tmp_path):
    base = torch.randn(6, 8)
    views = {"t": base.T, "slice": base[2:5, 1::2], "wide": base[0].expand(3, 8), "p": torch.nn.Parameter(base[1])}
    path = save({"state_dict": views, "epoch": 3}, tmp_path, kind)
    assert_loads_as(path, {f"state_dict.{name}": view for name, view in views.items()})


def test_tied_tensors_are_listed_twice_and_counted_once(tmp_path):
    weight = torch.randn(10, 4)
    path = save({"embed": weight, "head": weight}, tmp_path, "zip")
    assert listed(path)["head"].tied_to == "embed"
    assert result_of(Inspect(str(path))).parameters == 40
    assert result_of(Load(str(path), "cpu")).size_bytes == 160


@pytest.mark.parametrize("name", ["tensors.zip.pt", "tensors.legacy.pt", "noncontiguous_tensor.zip.pt"])
def test_other_projects_torch_files_give_what_torch_gives(name):
    path = shared_sample(f"torch/{name}")
    saved = torch.load(path, weights_only=True)
    assert_loads_as(path, {"tensor": saved} if torch.is_tensor(saved) else {str(n): t for n, t in enumerate(saved)})


def test_a_safetensors_file_that_begins_like_a_pickle_is_read_as_safetensors():
    path = shared_sample("safetensors/hello.safetensors")
    assert_loads_as(path, load_file(path))


def test_code_in_a_pickle_is_named_and_never_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = save({"w": torch.ones(2), "extra": MakesAFolder()}, tmp_path, "zip")
    (finding,) = check(path).findings
    assert (finding.code, "mkdir" in finding.message) == ("pickle-runs-code", True)
    assert result_of(Load(str(path), "cpu")).tensor_count == 1
    assert not (tmp_path / "ran").exists()


@KINDS
def test_a_truncated_file_is_named_with_the_bytes_that_it_lacks(kind, tmp_path):
    path = save({"w": torch.ones(500)}, tmp_path, kind)
    cut(path, 1000)
    with pytest.raises(
        errors.ShardTruncated, match=rf"{path.name} is cut short{'' if kind == 'zip' else '.*1,000 bytes'}"
    ):
        read_file(path)


@KINDS
def test_a_file_cut_at_any_length_is_called_cut_short(kind, tmp_path):
    path = save({"a": torch.ones(3), "b": torch.ones(2, 2)}, tmp_path, kind)
    while path.stat().st_size:
        cut(path, 1)
        with pytest.raises(errors.ShardTruncated):
            read_file(path)


@pytest.mark.parametrize(
    ("content", "error", "words"),
    [
        (b"this is not a checkpoint at all", errors.WrongMagic, "begins with the bytes 74 68"),
        (b"\n<!DOCTYPE html><html>Sign in</html>", errors.HtmlPage, "web page"),
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 2147483648\n",
            errors.LfsPointer,
            "2.00 GiB",
        ),
        (b"GGUF\x03" + bytes(40), errors.WrongMagic, "GGUF"),
    ],
)
def test_a_file_that_is_not_weights_is_identified(content, error, words, tmp_path):
    (path := tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(error, match=rf"model.safetensors.*{words}"):
        read_file(path)


def test_a_pickle_named_as_safetensors_has_the_wrong_magic(tmp_path):
    path = save({"w": torch.ones(2)}, tmp_path, "zip").rename(tmp_path / "model.safetensors")
    assert faults(path) == [("wrong-magic", "model.safetensors")]


def test_an_unreadable_file_is_reported_with_the_systems_reason(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    path = save({"w": torch.ones(2)}, tmp_path, "safetensors")
    monkeypatch.setattr(type(path), "open", refuse)  # Permissions do not bind root, which CI may be.
    with pytest.raises(errors.CannotOpen, match=r"weights.safetensors cannot be read: Permission denied"):
        read_file(path)


def test_a_safetensors_shape_that_does_not_match_its_bytes_is_refused(tmp_path):
    path = save({"w": torch.ones(4, 4)}, tmp_path, "safetensors")
    edit_header(path, lambda header: header["w"].update(shape=[4, 5]))
    with pytest.raises(
        errors.WrongTensorSize, match=r"weights.safetensors, w .* takes 80 bytes, but the header gives it 64"
    ):
        read_file(path)


def test_a_pickled_tensor_larger_than_its_storage_is_refused(tmp_path):
    with zipfile.ZipFile(save({"w": torch.ones(4, 4)}, tmp_path, "zip")) as source:
        members = {name: source.read(name) for name in source.namelist()}
    with zipfile.ZipFile(tmp_path / "short.bin", "w") as target:
        for name, data in members.items():
            target.writestr(name, data[:-4] if name.endswith("data/0") else data)
    with pytest.raises(errors.WrongTensorSize, match=r"short.bin, w .* needs 64 bytes, but its storage has 60"):
        read_file(tmp_path / "short.bin")


ENTRIES = st.fixed_dictionaries(
    {
        "dtype": st.sampled_from(["U8", "F16", "F4"] if SAFETENSORS.release >= (0, 6) else ["U8", "F16"]),
        "shape": st.lists(st.sampled_from([0, 1, 2, 2, 4, 2.0, -1]), max_size=2),
        "data_offsets": st.sampled_from([[0, 0], [0, 1], [0, 2], [0, 4], [2, 4], [4, 8], [4, 2], [0]]),
    }
)


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.sampled_from("ab"), ENTRIES, max_size=2), st.sampled_from([0, 1, 2, 4, 8]))
def test_a_header_is_accepted_exactly_when_the_safetensors_library_accepts_it(tmp_path, header, data_bytes):
    path = write_raw(tmp_path / "x.safetensors", header, bytes(data_bytes))
    try:
        theirs = {name: math.prod(entry["shape"]) for name, entry in safetensors.deserialize(path.read_bytes())}
    except safetensors.SafetensorError:
        with pytest.raises(errors.WeighbridgeError):
            read_file(path)
    else:
        assert {tensor.name: tensor.elements for tensor in opened(path).tensors} == theirs
