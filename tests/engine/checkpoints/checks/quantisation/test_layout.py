import json

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.files import write_raw
from support.quantised import (
    DOWN,
    SETTINGS,
    UP,
    Saved,
    awq,
    bnb4,
    bnb8,
    compressed,
    fp8,
    gptq,
    modelopt_fp8,
    nvfp4,
    scheme,
)

SCALES = {
    bnb4: "weight.absmax",
    bnb8: "SCB",
    gptq: "scales",
    awq: "scales",
    fp8: "weight_scale_inv",
    compressed: "weight_scale",
    nvfp4: "weight_scale",
}
BAD_SCALES = [("error", "bad-scales")]


@pytest.mark.parametrize(
    ("method", "leaf"),
    [
        *SCALES.items(),
        (bnb4, "weight.quant_state"),
        (gptq, "qzeros"),
        (gptq, "g_idx"),
        (awq, "qzeros"),
        (nvfp4, "weight_scale_2"),
        (modelopt_fp8, "weight_scale"),
    ],
)
def test_a_missing_scale_or_zero_point_is_named(method, leaf, llama):
    (finding,) = llama.quantise(method).drop(f"{UP}.{leaf}").findings()
    assert (finding.severity, finding.code, finding.tensor) == ("error", "scales-missing", f"{UP}.{leaf}")


@pytest.mark.parametrize(
    ("method", "changes", "leaf"),
    [
        (fp8, {"activation_scheme": "static"}, "input_scale"),
        (compressed, {"config_groups": {"all": scheme(symmetric=False)}}, "weight_zero_point"),
        (compressed, {"config_groups": {"all": scheme() | {"input_activations": {"num_bits": 8}}}}, "input_scale"),
    ],
)
def test_the_settings_decide_which_tensors_are_needed(method, changes, leaf, llama):
    (finding,) = llama.quantise(method, **changes).findings()
    assert (finding.code, finding.tensor) == ("scales-missing", f"{DOWN}.{leaf}")


def test_scales_in_a_shard_that_is_missing_are_not_reported_again(llama):
    llama.quantise(fp8).drop(f"{UP}.weight_scale_inv")
    (llama.folder / "model.safetensors").rename(llama.folder / "first.safetensors")
    files = {f"{UP}.weight": "first.safetensors", f"{UP}.weight_scale_inv": "second.safetensors"}
    assert llama.write("model.safetensors.index.json", metadata={}, weight_map=files).findings() == []


@pytest.mark.parametrize(
    ("method", "changes"),
    [
        (bnb4, {"load_in_4bit": False, "load_in_8bit": True}),
        (bnb8, {"load_in_4bit": True, "load_in_8bit": False}),
        (gptq, {"bits": 8}),
        (gptq, {"group_size": 128}),
        (gptq, {"bits": "4"}),
        (awq, {"group_size": -1}),
        (awq, {"version": "gemv"}),
        (fp8, {"weight_block_size": [128, 128]}),
        (fp8, {"weight_block_size": None}),
        (compressed, {"config_groups": {"all": scheme(group_size=64)}}),
        (compressed, {"config_groups": {"all": scheme(num_bits=8)}}),
        (compressed, {"config_groups": {"all": scheme(strategy="channel", group_size=None)}}),
        (nvfp4, {"group_size": 32}),
        (nvfp4, {"quant_algo": "FP8"}),
        (modelopt_fp8, {"quant_algo": "NVFP4"}),
    ],
)
def test_a_wrong_width_or_group_size_is_corrected_to_the_one_that_was_used(method, changes, llama):
    assert llama.quantise(method, **changes).verdict() == [("error", "quantisation-mismatch")]
    assert llama.correct().read()["quantization_config"].items() >= SETTINGS[method].items()


@pytest.mark.parametrize(("method", "leaf"), SCALES.items())
def test_one_layers_misshapen_scales_are_not_blamed_on_the_config(method, leaf, llama):
    llama.quantise(method).change(lambda tensors: tensors.update({f"{UP}.{leaf}": tensors[f"{UP}.{leaf}"][1:]}))
    assert llama.verdict() == BAD_SCALES
    assert f"{UP}.{leaf}" in llama.findings()[0].message
    assert llama.corrections() == []


def test_a_damaged_four_bit_state_is_reported(llama):
    llama.quantise(bnb4).change(lambda tensors: tensors[f"{UP}.weight.quant_state.bitsandbytes__nf4"][:9].zero_())
    assert llama.verdict() == BAD_SCALES


@pytest.mark.parametrize(("method", "leaf"), [*SCALES.items(), (modelopt_fp8, "input_scale")])
def test_scales_that_are_all_zeros_are_an_error(method, leaf, llama):
    assert llama.quantise(method).change(lambda tensors: tensors[f"{UP}.{leaf}"].zero_()).verdict() == BAD_SCALES


def test_one_zero_scale_is_an_error_unless_its_block_is_pruned(llama):
    llama.quantise(fp8).change(lambda tensors: tensors[f"{UP}.weight_scale_inv"][2, 1].zero_())
    assert llama.verdict() == BAD_SCALES
    assert llama.change(lambda tensors: tensors[f"{UP}.weight"][64:96, 32:].zero_()).findings() == []


@pytest.mark.parametrize(("method", "is_possible"), [(fp8, False), (bnb8, False), (gptq, True), (compressed, True)])
def test_a_negative_scale_is_possible_only_for_integer_codes_in_groups(method, is_possible, llama):
    llama.quantise(method).change(lambda tensors: tensors[f"{UP}.{SCALES[method]}"][1].neg_())
    assert llama.verdict() == ([] if is_possible else BAD_SCALES)


def test_the_last_block_of_a_side_may_be_partial(llama):
    """DeepSeek-V3's kv_a_proj_with_mqa has 576 rows, in blocks of 128."""
    stored = {"weight": torch.ones(576, 256).to(torch.float8_e4m3fn), "weight_scale_inv": torch.ones(5, 2)}
    llama.pack(lambda _: {leaf: tensor.clone() for leaf, tensor in stored.items()})
    assert llama.correct().read()["quantization_config"]["weight_block_size"] == [128, 128]


def test_gptq_layers_may_have_their_own_group_size(llama):
    def halve(tensors):
        tensors |= {f"{DOWN}.{leaf}": tensors[f"{DOWN}.{leaf}"][::2] for leaf in ("scales", "qzeros")}

    assert llama.quantise(gptq).change(halve).verdict() == BAD_SCALES
    assert llama.declare(gptq, dynamic={r"+:.*\.0\..*down_proj": {"group_size": 64}}).findings() == []


def test_compressed_tensors_layers_may_have_different_schemes(llama):
    eight_bit = scheme(["re:.*self_attn"], num_bits=8, type="float", strategy="tensor", group_size=None)
    llama.pack(modelopt_fp8, only=["self_attn"]).pack(compressed, only=["mlp"])
    llama.declare(compressed, format="mixed-precision", config_groups={"rest": scheme(), "attention": eight_bit})
    assert llama.findings() == []


def test_a_calibrated_model_keeps_plain_weights_beside_its_scales(llama):
    llama.pack(lambda weight: {"weight": weight, "weight_scale": compressed(weight)["weight_scale"]})
    assert llama.declare(compressed, format="dense", quantization_status="frozen").findings() == []
    assert llama.declare(compressed).verdict() == [("error", "quantisation-mismatch")]


_WORDS = st.sampled_from(["gemm", "gemv", "FP8", "NVFP4", "static", "group", "block", "re:(", "-:.*", "Linear", ""])
_KEYS = st.sampled_from(
    sorted(
        {key for each in (*SETTINGS.values(), scheme(), scheme()["weights"]) for key in each} - {"quant_method"}
        | {"dynamic", "modules_in_block_to_quantize", "llm_int8_skip_modules", "modules_to_not_convert", "all"}
    )
)
_JSON = st.recursive(
    st.none() | st.booleans() | st.sampled_from([-1, 0, 3, 33, 10**30, 0.5]) | _WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS | _WORDS, inner, max_size=2),
    max_leaves=4,
)


@pytest.mark.slow
@pytest.mark.parametrize("method", SETTINGS)
def test_no_settings_or_shapes_raise(method, tmp_path):
    llama = Saved(tmp_path).quantise(method)
    raw = (tmp_path / "model.safetensors").read_bytes()
    end = 8 + int.from_bytes(raw[:8], "little")
    names = sorted(name for name in json.loads(raw[8:end]) if "_proj" in name)
    shapes = st.sampled_from([lambda s: [int(torch.tensor(s).prod())], lambda s: [1, *s], lambda s: s[::-1]])

    @settings(max_examples=300, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(st.dictionaries(_KEYS, _JSON, max_size=2), st.dictionaries(st.sampled_from(names), shapes, max_size=3))
    def check(changes, reshaped):
        header = json.loads(raw[8:end])
        for name, reshape in reshaped.items():
            header[name]["shape"] = reshape(header[name]["shape"])
        write_raw(tmp_path / "model.safetensors", header, raw[end:])
        in_group = {"config_groups": {"all": scheme(**{k: v for k, v in changes.items() if k != "targets"})}}
        llama.declare(method, **in_group | changes)
        assert all(finding.message and finding.remedy for finding in llama.findings())

    check()
