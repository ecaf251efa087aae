"""Expected kernels follow ATen's sdp_utils.cpp, and expected dtypes torch's list of what CUDA's autocast casts."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from transformers.integrations import sdpa_attention

from support.steps import planned
from weighbridge.engine.api.cards import Abilities, card_named
from weighbridge.engine.kernels.common import dry_run
from weighbridge.engine.training.predict import tracing_thread
from weighbridge.engine.training.predict.cuda import attention
from weighbridge.engine.training.predict.cuda.emulation import emulating_gpu
from weighbridge.engine.training.predict.fake_tensors import Fakes
from weighbridge.engine.training.predict.tracer import Tracer
from weighbridge.engine.training.traces import Change

HEADS, TOKENS = 4, 2048
GROUPED = {
    "model_type": "mistral",
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": HEADS,
    "num_key_value_heads": 2,
    "vocab_size": 64,
    "sliding_window": None,
}
WINDOWED = GROUPED | {"sliding_window": 16}


@pytest.fixture(autouse=True)
def _as_torch_2_13(monkeypatch):
    monkeypatch.setattr(attention, "_EFFICIENT_TAKES_GROUPED_HEADS", False)


def footprint(config, card, platform=None, tokens=64, **options):
    planner, run = planned(config, tokens, card=card, platform=platform, **{"dtype": "float16"} | options)
    return planner.footprint(run)


@pytest.mark.parametrize(
    ("card", "platform", "unmasked", "masked"),
    [
        ("T4", "linux", "math", "efficient"),
        ("4090", "windows", "math", "efficient"),
        ("A100 80GB", "linux", "flash", "efficient"),
        ("Apple 64GB", "macos", "math", "math"),
    ],
)
def test_grouped_heads_take_the_kernel_that_the_card_has_for_them(card, platform, unmasked, masked):
    """Under a mask transformers repeats the heads, which the memory-efficient kernel then takes."""
    assert footprint(GROUPED, card, platform).attention == (unmasked,)
    assert footprint(GROUPED, card, platform, padded=True).attention == (masked,)
    assert footprint(WINDOWED, card, platform).attention == (masked,)


@pytest.mark.usefixtures("fresh_traces")
def test_a_mac_plans_masked_attention_for_an_nvidia_card_as_linux_does(monkeypatch):
    monkeypatch.setattr(sdpa_attention, "_is_torch_mps_available", True, raising=False)
    assert footprint(GROUPED, "A100 80GB", padded=True).attention == ("efficient",)


def quadratic_bytes(config, card, **options):
    """Return the bytes of the peak for each pair of tokens, by the second difference."""
    low, middle, high = (footprint(config, card, tokens=n * TOKENS, **options).total_bytes for n in (2, 3, 4))
    return (high - 2 * middle + low) / (2 * TOKENS**2)


@pytest.mark.parametrize("autocast", [False, True])
def test_the_math_kernel_costs_four_float32_matrices_of_scores_a_head(autocast):
    """Softmax's backward holds its output, that one's gradient, their product, and its own result."""
    assert quadratic_bytes(GROUPED, "T4", autocast=autocast) == pytest.approx(4 * 4 * HEADS, rel=0.01)


def test_the_math_kernel_saves_one_float32_matrix_a_head_even_under_autocast():
    two_layers = GROUPED | {"num_hidden_layers": 2}
    assert quadratic_bytes(two_layers, "T4", autocast=True) == pytest.approx((4 + 1) * 4 * HEADS, rel=0.01)


def test_a_window_costs_a_mask_unless_the_flash_package_runs():
    """SDPA's mask is made of booleans, and then copied to 16 bits."""
    assert quadratic_bytes(WINDOWED, "A100 80GB") == pytest.approx(1 + 2, rel=0.02)
    assert quadratic_bytes(WINDOWED, "A100 80GB", attention="flash", padded=True) == pytest.approx(0, abs=0.02)


@contextmanager
def emulation(abilities=Abilities()):  # noqa: B008
    with dry_run.on_device("cuda"), emulating_gpu(abilities):
        yield


def trace_attention(card, width=64, value_width=None, key_heads=HEADS, tokens=32, dtype=torch.float16, **options):
    """Trace one call of SDPA for training, on a card on its usual system."""

    def trace():
        fakes = Fakes()
        shapes = [(HEADS, tokens, width), (key_heads, tokens, width), (key_heads, tokens, value_width or width)]
        with fakes.mode:
            inputs = [torch.empty(1, *shape, dtype=dtype, requires_grad=True) for shape in shapes]
        with emulation(card_named(card, None).abilities), Tracer(fakes, "cuda") as tracer:
            output = functional.scaled_dot_product_attention(*inputs, **options)
        assert output.shape == (1, HEADS, tokens, value_width or width)
        return tracer

    return tracing_thread.run(trace)


@pytest.mark.parametrize(
    ("card", "inputs", "kernel"),
    [
        ("A100 80GB", {"width": 100}, "flash"),
        ("T4", {"width": 100}, "math"),
        ("T4", {"width": 50, "dtype": torch.float32}, "efficient"),
        ("A100 80GB", {"width": 50, "dtype": torch.float32}, "math"),
        ("A100 80GB", {"dtype": torch.float32}, "efficient"),
        ("T4", {"dtype": torch.bfloat16}, "math"),
        ("A100 80GB", {"width": 512}, "efficient"),
        ("A100 80GB", {"width": 192, "value_width": 128}, "efficient"),
        ("MI300X", {"width": 192, "value_width": 128}, "math"),
        ("A100 80GB", {"width": 224}, "flash"),
        ("4090", {"width": 224}, "efficient"),
        ("4090", {"width": 256}, "flash"),
        ("5090", {"width": 256, "dropout_p": 0.1}, "efficient"),
        ("A100 80GB", {"key_heads": 1}, "math"),
        ("A100 80GB", {"key_heads": 1, "enable_gqa": True}, "flash"),
        ("7900 XTX", {}, "flash"),
        ("7800 XT", {}, "math"),
    ],
)
def test_the_kernel_depends_on_the_heads_and_the_dtype(card, inputs, kernel):
    assert trace_attention(card, **inputs).attention == {kernel}


@pytest.mark.parametrize(("card", "kernel"), [("A100 80GB", "efficient"), ("MI300X", "math")])
def test_from_torch_2_14_only_nvidias_efficient_kernel_takes_grouped_heads(card, kernel, monkeypatch):
    monkeypatch.setattr(attention, "_EFFICIENT_TAKES_GROUPED_HEADS", True)
    assert trace_attention(card, key_heads=2, dtype=torch.float32, enable_gqa=True).attention == {kernel}


@pytest.mark.parametrize(("tokens", "masks"), [(200, [200 * 200 * 2]), (201, [201 * 201 * 2, 201 * 208 * 2])])
def test_a_mask_of_unaligned_length_is_copied_once_more(tokens, masks):
    tracer = trace_attention("T4", 8, tokens=tokens, attn_mask=torch.ones(1, 1, tokens, tokens, dtype=torch.bool))
    sizes = [each.size_bytes for change, each in tracer.sections[0].changes if change is Change.ALLOCATE]
    assert [size for size in sizes if size >= tokens**2] == masks


def dtypes_of_float32_operations(x):
    results = (x.pow(2), x.rsqrt(), x.exp(), functional.layer_norm(x, (8,)), functional.softmax(x, -1), x.sum(-1))
    return {each.dtype for each in results}


def dtypes_under_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        return dtypes_of_float32_operations(torch.ones(2, 8, dtype=torch.bfloat16))


def test_cudas_float32_rules_apply_in_a_dry_run_under_autocast():
    x = torch.ones(2, 8, dtype=torch.bfloat16)
    with emulation():
        assert dtypes_under_autocast() == {torch.float32}
        assert dtypes_of_float32_operations(x) == {torch.bfloat16}
        assert not torch.is_autocast_enabled()
        with torch.autocast("cpu", torch.bfloat16):
            assert torch.is_autocast_enabled()
            assert {(x * x).dtype, x.softmax(-1, dtype=torch.bfloat16).dtype} == {torch.bfloat16}


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_the_rules_apply_again_when_checkpointing_recomputes(is_reentrant):
    seen, x = [], torch.ones(2, 8, dtype=torch.bfloat16, requires_grad=True)

    def layer(x):
        seen.append(dtypes_of_float32_operations(x.detach()))
        return x.pow(2)

    with emulation():
        with torch.autocast("cpu", torch.bfloat16):
            loss = checkpoint(layer, x, use_reentrant=is_reentrant).sum()
        loss.backward()
    assert seen == [{torch.float32}] * 2


def test_other_threads_and_later_code_compute_as_before():
    def real_work():
        x = torch.linspace(-1, 1, 64).view(1, 1, 8, 8)
        return dtypes_under_autocast(), functional.scaled_dot_product_attention(x, x, x).tolist()

    before = real_work()
    with emulation(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(real_work).result() == before
    assert real_work() == before
    assert before[0] == {torch.bfloat16}
