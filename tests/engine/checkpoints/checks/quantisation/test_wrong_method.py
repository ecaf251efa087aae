import pytest
import torch

from support.files import cut
from support.jobs import opened
from support.quantised import SETTINGS, awq, bnb4, bnb8, compressed, fp8, gptq, modelopt_fp8, nvfp4
from weighbridge.engine.checkpoints.quantisation import is_quantised, without_quantisation

MISMATCH, UNDECLARED = ("error", "quantisation-mismatch"), ("error", "quantisation-undeclared")


@pytest.mark.parametrize("method", SETTINGS)
def test_a_model_that_is_stored_as_its_config_says_is_healthy(method, llama):
    assert llama.quantise(method).findings() == []


@pytest.mark.parametrize("method", SETTINGS)
def test_a_config_left_on_plain_weights_is_reported_and_removed(method, llama):
    severity = "warning" if method in (fp8, modelopt_fp8, nvfp4) else "error"
    assert llama.declare(method).verdict() == [(severity, "quantisation-mismatch")]
    assert "quantization_config" not in llama.correct().read()


def test_a_stale_config_is_removed_from_every_place_that_has_it(llama):
    settings = SETTINGS[gptq]
    llama.write(text_config={"quantization_config": settings}, compression_config=settings)
    assert llama.write("quantize_config.json", **settings).verdict() == [MISMATCH]
    assert without_quantisation(llama.read()) == llama.correct().read()
    assert not is_quantised(opened(llama.folder))


@pytest.mark.parametrize("method", SETTINGS)
def test_quantised_weights_without_a_config_are_reported(method, llama):
    assert llama.pack(method).verdict() == [UNDECLARED]
    assert is_quantised(opened(llama.folder))


@pytest.mark.parametrize("method", [bnb4, bnb8, awq, fp8])
def test_a_config_that_the_tensors_determine_is_restored(method, llama):
    restored = llama.pack(method).correct().read()["quantization_config"]
    assert restored.items() >= SETTINGS[method].items()


@pytest.mark.parametrize("method", [gptq, compressed, modelopt_fp8])
def test_a_config_that_the_tensors_leave_open_is_not_guessed(method, llama):
    assert llama.pack(method).corrections() == []
    assert "repair" not in llama.findings()[0].remedy


@pytest.mark.parametrize(
    ("stored", "declared", "title"),
    [(awq, gptq, "AWQ"), (gptq, awq, "GPTQ"), (compressed, bnb4, "compressed-tensors"), (fp8, modelopt_fp8, "FP8")],
)
def test_a_config_of_another_method_is_reported_with_the_stored_one(stored, declared, title, llama):
    assert llama.pack(stored).declare(declared).verdict() == [MISMATCH]
    assert f"quantised with {title}" in llama.findings()[0].message


def test_a_config_that_names_no_method_is_an_error(llama):
    assert llama.pack(awq).write(quantization_config={"bits": 4}).verdict() == [MISMATCH]
    assert llama.correct().read()["quantization_config"]["quant_method"] == "awq"


def test_modelopt_settings_in_their_own_file_are_enough(llama):
    settings = {"quant_algo": "NVFP4", "group_size": 16, "exclude_modules": ["lm_head"]}
    llama.write("hf_quant_config.json", producer={"name": "modelopt"}, quantization=settings)
    assert llama.verdict() == [("warning", "quantisation-mismatch")]
    assert llama.pack(nvfp4).findings() == []
    cut(llama.folder / "hf_quant_config.json", 5)
    assert llama.verdict() == [("error", "bad-json")]


@pytest.mark.parametrize(
    ("method", "file", "settings"),
    [
        (gptq, "quantize_config.json", {"bits": 4, "group_size": 32, "desc_act": True}),
        (awq, "quant_config.json", {"w_bit": 4, "q_group_size": 32, "zero_point": True, "version": "gemm"}),
    ],
)
def test_settings_that_transformers_would_not_find_are_copied_to_the_config(method, file, settings, llama):
    assert llama.pack(method).write(file, **settings).verdict() == [("warning", "quantisation-undeclared")]
    assert llama.correct().read()["quantization_config"] == SETTINGS[method]


def test_settings_under_the_older_key_are_a_warning_because_transformers_ignores_them(llama):
    llama.pack(compressed).write(compression_config=SETTINGS[compressed])
    assert llama.verdict() == [("warning", "quantisation-undeclared")]
    assert llama.logit_error() > 1


def test_settings_in_the_text_config_count(llama):
    assert llama.pack(bnb4).write(text_config={"quantization_config": SETTINGS[bnb4]}).findings() == []


def test_a_sidecar_that_contradicts_a_right_config_is_a_warning(llama):
    llama.quantise(gptq).write("quantize_config.json", bits=8, group_size=32)
    assert llama.verdict() == [("warning", "quantisation-mismatch")]
    assert llama.correct().read("quantize_config.json")["bits"] == 4


def test_the_quantize_config_of_an_onnx_export_declares_nothing(llama):
    assert llama.write("quantize_config.json", per_channel=True, reduce_range=True).findings() == []
    assert not is_quantised(opened(llama.folder))


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.bfloat16])
@pytest.mark.parametrize("is_declared", [False, True])
def test_fp8_codes_without_scales_are_an_error_in_any_dtype(dtype, is_declared, llama):
    llama.pack(lambda weight: {"weight": fp8(weight)["weight"].to(dtype)})
    assert (llama.declare(fp8) if is_declared else llama).verdict() == [("error", "scales-missing")]
    assert llama.corrections() == []


@pytest.mark.parametrize("stored", [lambda w: w.to(torch.float8_e4m3fn), lambda w: 100 * w, lambda w: 0 * w + 3])
def test_weights_that_are_merely_cast_to_fp8_or_large_are_not_codes(stored, llama):
    assert llama.pack(lambda weight: {"weight": stored(weight)}).findings() == []


def test_custom_code_may_quantise_by_its_own_setting(llama):
    llama.pack(bnb8).write(auto_map={"AutoModel": "modeling.Own"})
    assert llama.verdict() == [("warning", "quantisation-undeclared")]
    assert llama.write(quantization_bit=8).findings() == []


_BYTES, _FLOATS = torch.ones(8, 8, dtype=torch.uint8), torch.ones(8, 1)


@pytest.mark.parametrize(
    ("settings", "stored"),
    [
        ({"quant_method": "hqq"}, {"W_q": _BYTES, "scale": _FLOATS, "zero": _FLOATS}),
        ({"quant_method": "aqlm"}, {"codes": _BYTES.short()[None], "codebooks": _FLOATS, "scales": _FLOATS}),
        ({"quant_method": "torchao"}, {"_weight_qdata": _BYTES, "_weight_scale": _FLOATS}),
        ({"quant_method": "quanto"}, {"weight._data": _BYTES, "weight._scale": _FLOATS}),
        ({"quant_method": "mxfp4"}, {"weight_blocks": _BYTES, "weight_scales": _BYTES}),
        ({"quant_method": "eetq"}, {"weight": _BYTES.char(), "weight_scales": _FLOATS}),
        ({"quant_method": "bitnet", "quantization_mode": "online"}, {"weight": _FLOATS}),
        ({"quant_method": "gptq", "checkpoint_format": "marlin"}, {"B": _BYTES.int(), "s": _FLOATS}),
        ({"quant_method": "modelopt", "quant_algo": None, "kv_cache_quant_algo": "FP8"}, {"weight": _FLOATS}),
        ({"quant_method": "compressed-tensors", "kv_cache_scheme": {"num_bits": 8}}, {"weight": _FLOATS}),
    ],
    ids=lambda value: value.get("quant_method", ""),
)
def test_other_methods_raise_no_alarm(settings, stored, llama):
    llama.pack(lambda _: {leaf: tensor.clone() for leaf, tensor in stored.items()})
    assert llama.write(quantization_config=settings).findings() == []


def test_mlx_names_no_method_and_raises_no_alarm(llama):
    def mlx(weight):
        codes, scales, _ = compressed(weight).values()
        return {"weight": codes.view(torch.uint32), "scales": scales, "biases": -8 * scales}

    settings = {"group_size": 32, "bits": 4}
    assert llama.pack(mlx).write(quantization=settings, quantization_config=settings).findings() == []
