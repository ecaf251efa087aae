import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from support.files import cut, shard
from support.jobs import events_of, failure_of
from support.llamas import gguf_name, meta_weights, slices, write_ggml, write_gguf, write_meta
from support.models import tiny_lm
from weighbridge.engine.api.events import TensorsCompared
from weighbridge.engine.api.requests import Diff


def changes(a, b):
    batches = [event for event in events_of(Diff(str(a), str(b))) if isinstance(event, TensorsCompared)]
    return {change.name: (change.status, change.relative_change) for batch in batches for change in batch.changes}


def test_diff_reports_each_kind_of_change(tmp_path):
    large, one, nan = torch.randn(3000, 1000), torch.ones(4), torch.tensor([1, torch.nan])
    edited = large.clone()
    edited[-1] += 1
    save_file(
        {
            "gone": one,
            "shape": one + 1,
            "large": large,
            "cast": one + 2,
            "nan": nan,
            "became_nan": one[:2] + 3,
            "zero": 0 * one,
        },
        tmp_path / "a",
    )
    torch.save(
        {
            "new": one,
            "shape": one[:3],
            "large": edited,
            "cast": (one + 2).half(),
            "nan": nan.half(),
            "became_nan": nan,
            "zero": one,
        },
        tmp_path / "b",
    )
    assert changes(tmp_path / "a", tmp_path / "b") == {
        "gone": ("removed", None),
        "new": ("added", None),
        "shape": ("reshaped", None),
        "large": ("changed", pytest.approx(float((edited - large).double().norm() / large.double().norm()))),
        "cast": ("same", 0),
        "nan": ("same", 0),
        "became_nan": ("changed", None),
        "zero": ("changed", None),
    }


def test_one_model_in_three_formats_differs_only_by_its_quantisation_error(tmp_path):
    weights = meta_weights()
    legacy, meta = (
        write_ggml(tmp_path / "x.bin", weights, 2),
        write_meta(tmp_path / "7B", slices(weights, 4, ("wo", "w2"))),
    )
    (quantised,) = write_gguf(tmp_path / "x.gguf", weights, quant=gguf.GGMLQuantizationType.Q4_0)
    assert set(changes(legacy, meta).values()) == {("same", 0)}
    stored = {t.name: gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(quantised).tensors}
    expected = [
        np.linalg.norm(stored[gguf_name(name)] - w) / np.linalg.norm(w.astype("f4")) for name, w in weights.items()
    ]
    assert sorted(change for _, change in changes(meta, quantised).values()) == pytest.approx(
        sorted(expected), rel=1e-5
    )


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_tied_head_or_a_missing_prefix_is_no_difference(family, tmp_path):
    model = tiny_lm(family)
    model.save_pretrained(tmp_path / "a")
    torch.save((model if family == "llama" else model.base_model).state_dict(), tmp_path / "b.bin")
    assert set(changes(tmp_path / "a", tmp_path / "b.bin").values()) == {("same", 0)}


def test_diff_names_the_shard_that_cannot_be_read(model, sample):
    cut(model / shard(2), 1)
    assert failure_of(Diff(str(sample / "model"), str(model))).file == shard(2)
