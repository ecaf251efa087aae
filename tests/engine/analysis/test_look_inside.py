import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from support.files import shard
from support.jobs import failure_of, result_of
from weighbridge.engine.api.requests import DescribeTensor, SurveyLayers


def described(tensor, tmp_path):
    torch.save({"w": tensor}, tmp_path / "w.pt")
    return result_of(DescribeTensor(str(tmp_path / "w.pt"), "w"))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.int16])
@pytest.mark.parametrize("shape", [(1920, 1280), (3, 5, 7), (2_200_000,), ()])
def test_statistics_agree_with_numpy(dtype, shape, tmp_path):
    tensor = (
        (3 * torch.randn(shape) + 1).to(dtype).permute(*reversed(range(len(shape))) or ())
        if shape
        else torch.ones((), dtype=dtype)
    )
    result, values = described(tensor, tmp_path), tensor.double().numpy()
    expected = (values.min(), values.max(), values.mean(), values.std(), (values == 0).mean())
    assert (result.min, result.max, result.mean, result.deviation, result.zero_share) == pytest.approx(expected)
    assert result.histogram == tuple(np.histogram(values, 64)[0])


def test_the_heat_map_keeps_each_cells_largest_magnitude_and_marks_nan(tmp_path):
    tensor = torch.randn(1280, 1920)
    tensor[1279, 21] = torch.nan
    result, expected = described(tensor, tmp_path), tensor.abs().view(64, 20, 96, 20).amax((1, 3))
    np.testing.assert_allclose(np.array(result.heat_map, float), expected, rtol=5e-3)
    assert (result.heat_map[63][1], result.non_finite_count, result.max) == (None, 1, tensor.nan_to_num().max())


@pytest.mark.parametrize("tensor", [torch.empty(0, 4), torch.full((3,), torch.inf)])
def test_a_tensor_with_no_finite_values_has_no_statistics(tensor, tmp_path):
    assert described(tensor, tmp_path).mean is None


def test_a_mistyped_tensor_name_gets_suggestions(sample):
    assert "lm_head.weight" in failure_of(DescribeTensor(str(sample / "model"), "lm_head")).remedy


def test_one_large_value_stands_out_among_the_layers(model):
    name, tensors = "model.layers.5.mlp.up_proj.weight", load_file(model / shard(3))
    tensors[name][3, 4] = -8
    norm = tensors[name].double().norm().item()  # The tensors map the file, which saving may overwrite in place.
    save_file(tensors, model / shard(3))
    survey = result_of(SurveyLayers(str(model)))
    assert [(p.layer, p.module, p.value) for p in (*survey.largest, *survey.norm) if p.outlier] == [
        (5, "mlp.up_proj", 8)
    ]
    assert {p.tensor: p.value for p in survey.norm}[name] == pytest.approx(norm)
