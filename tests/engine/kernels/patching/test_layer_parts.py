"""Norms, LoRA projections and experts. The reference is always the unpatched model."""

import copy
import logging
from types import MethodType

import pytest
import torch
from torch import nn

from support.models import MIXTURES, as_peft, checkpointed, lm_batch, lm_step, step_bytes, tiny_lm
from support.shrinking import tiny_model
from support.versions import can_tile_attention
from weighbridge.engine.kernels import patch, tile_mlp, unpatch
from weighbridge.engine.kernels.introspection.attention import has_fused_kernel

CHUNKS = {"mlp_chunk_tokens": 5, "loss_chunk_tokens": 7}


def runs_the_math_kernel(key_heads):
    """Return whether the CPU's SDPA holds all the scores, for four query heads and no mask."""
    query, key = torch.ones(1, 4, 8, 16, requires_grad=True), torch.ones(1, key_heads, 8, 16)
    output = nn.functional.scaled_dot_product_attention(query, key, key, is_causal=True, enable_gqa=key_heads < 4)
    return "FlashAttention" not in output.grad_fn.name()


@pytest.mark.parametrize("key_heads", [4, 2, 1])
def test_the_cpus_attention_kernel_is_known_beforehand(key_heads):
    query, key = torch.ones(1, 4, 8, 16), torch.ones(1, key_heads, 8, 16)
    assert has_fused_kernel(query, key, key, 0.0, is_masked=False) != runs_the_math_kernel(key_heads)


def assert_same_step(patched, stock, device="cpu"):
    batch = lm_batch(device=device)
    torch.testing.assert_close(lm_step(patched.to(device), batch), lm_step(stock.to(device), batch))


@pytest.mark.parametrize("order", ["patch, then peft", "peft, then patch"])
def test_one_summary_counts_every_part(order, caplog, kernel_log):
    model = tiny_lm("qwen3", num_attention_heads=4, num_key_value_heads=4)
    model = as_peft(patch(model)) if order == "patch, then peft" else patch(as_peft(model))
    for _ in range(2):
        lm_step(model, lm_batch())
    (summary,) = (record for record in caplog.records if record.message.startswith("Weighbridge"))
    assert summary.levelno == logging.INFO
    assert summary.message.splitlines() == [
        "Weighbridge tiled 8 LoRA projections, 2 MLPs, 9 norms.",
        "  Attention with no mask is left alone: a fused kernel runs it in linear memory."
        if can_tile_attention()
        else "  Attention is left alone: tiling it needs a later version of transformers.",
        "  The loss is fused, so the logits are not computed in full.",
    ]


def test_the_summary_is_shown_to_a_script_that_has_not_set_up_logging(kernel_log, monkeypatch, capsys):
    monkeypatch.setattr(logging.getLogger("weighbridge"), "propagate", False)
    monkeypatch.setattr(logging.getLogger("weighbridge"), "handlers", [])
    lm_step(patch(tiny_lm()), lm_batch())
    assert "Weighbridge tiled 2 MLPs, 5 norms." in capsys.readouterr().err


@pytest.mark.parametrize(("own_level", "is_shown"), [(logging.NOTSET, True), (logging.WARNING, False)])
def test_only_the_loggers_own_level_hides_the_summary(own_level, is_shown, kernel_log, caplog):
    caplog.set_level(logging.WARNING)
    caplog.set_level(own_level, "weighbridge")
    lm_step(patch(tiny_lm()), lm_batch())
    assert ("Weighbridge tiled" in kernel_log()) == is_shown


def test_a_loop_that_forgets_training_mode_is_told_what_it_loses(kernel_log):
    patch(checkpointed(tiny_lm()), offload=True).eval()(**lm_batch()).loss.backward()
    assert "call model.train()" in kernel_log() and "Nothing is offloaded" in kernel_log()


class NormOverTokens(nn.Module):
    def forward(self, x):
        return x - x.mean(1, keepdim=True)


def test_a_part_that_cannot_be_tiled_is_named_in_the_summary(caplog, kernel_log):
    stock = tiny_lm()
    stock.model.norm = NormOverTokens()
    assert_same_step(patch(copy.deepcopy(stock), **CHUNKS), stock)
    (warning,) = (record.message for record in caplog.records if record.levelno == logging.WARNING)
    assert "4 norms" in warning and "NormOverTokens is not tiled: the module mixes tokens" in warning


@pytest.mark.parametrize("lora", [{"use_dora": True}, {"use_rslora": True}, {"bias": "all"}], ids=str)
def test_variants_of_lora_match_peft(lora, device, kernel_log):
    assert_same_step(patch(as_peft(tiny_lm("qwen2"), **lora), **CHUNKS), as_peft(tiny_lm("qwen2"), **lora), device)
    assert "8 LoRA projections" in kernel_log()


def test_backward_replays_the_dropout_of_projections():
    """The gradient is checked against the loss's finite difference, under the same masks."""
    model, batch = patch(as_peft(tiny_lm("gpt_neox"), lora_dropout=0.3).double(), **CHUNKS), lm_batch()
    weight = next(each for name, each in model.named_parameters() if "query_key_value.lora_A" in name)
    direction, upstream = torch.randn_like(weight), torch.randn(2, 13, 32, dtype=torch.float64)

    def loss(step):
        torch.manual_seed(0)
        weight.data += step * direction
        return (model.get_base_model().base_model(batch["input_ids"]).last_hidden_state * upstream).sum()

    (grad,) = torch.autograd.grad(loss(0), weight)
    torch.testing.assert_close((grad * direction).sum(), (loss(1e-6) - loss(-2e-6)).detach() / 2e-6, rtol=1e-5, atol=0)


@pytest.mark.parametrize("family", MIXTURES)
@pytest.mark.parametrize("reentrant", [None, False], ids=["plain", "checkpointed"])
def test_experts_are_tiled_and_the_routers_loss_is_unchanged(family, reentrant, device, kernel_log):
    patched, stock = patch(tiny_lm(family), **CHUNKS), tiny_lm(family)
    assert_same_step(patched if reentrant is None else checkpointed(patched, reentrant), stock, device)
    batch = lm_batch(device=device)
    torch.testing.assert_close(patched(**batch).aux_loss, stock(**batch).aux_loss)
    assert "2 expert layers" in kernel_log() and "is not tiled" not in kernel_log()
    assert ("2 MLPs" in kernel_log()) == (family == "qwen2_moe")  # Its shared experts.


@pytest.mark.parametrize("order", ["patch, then peft", "peft, then patch"])
def test_lora_on_fused_experts_matches_peft(order, kernel_log):
    lora = {"target_modules": ["q_proj"], "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}
    model = tiny_lm("qwen3_moe")
    patched = as_peft(patch(model, **CHUNKS), **lora) if order[1] == "a" else patch(as_peft(model, **lora), **CHUNKS)
    assert_same_step(checkpointed(patched), as_peft(tiny_lm("qwen3_moe"), **lora))
    assert "2 expert layers" in kernel_log() and "is not tiled" not in kernel_log()


def test_a_merged_model_is_still_right_and_unpatch_leaves_nothing():
    patched, stock = as_peft(patch(tiny_lm("mistral"), **CHUNKS)), as_peft(tiny_lm("mistral"))
    lm_step(patched, lm_batch())
    merged, expected = (each.merge_and_unload().requires_grad_() for each in (patched, stock))
    assert_same_step(merged, expected)
    assert not any("forward" in vars(module) for module in unpatch(merged).modules())


def test_a_later_tile_mlp_keeps_its_own_chunk_size(kernel_log):
    model = patch(tiny_lm(), **CHUNKS)
    tile_mlp(model.model.layers[0].mlp, 3)
    lm_step(as_peft(model), lm_batch())
    assert "in chunks of 3 tokens" in kernel_log() and "in chunks of 5 tokens" in kernel_log()


@pytest.mark.parametrize(("family", "limit"), [("llama", 9), ("qwen3_moe", 12)])
def test_a_token_costs_few_hidden_vectors_besides_the_saved_inputs(family, limit):
    if runs_the_math_kernel(key_heads=2) and not can_tile_attention():
        pytest.skip("needs a torch that fuses grouped heads on a CPU, or a transformers whose attention can be tiled")
    hidden, layers = 128, 2
    shapes = {"hidden_size": hidden, "intermediate_size": 448, "head_dim": 16, "num_attention_heads": 8}
    model = patch(checkpointed(as_peft(tiny_lm(family, **shapes))), mlp_chunk_tokens=64, loss_chunk_tokens=64)
    short, long = (step_bytes(model, lm_batch(tokens)) for tokens in (512, 1024))
    assert (long - short) / (2 * 512 * hidden * 4) - layers <= limit


@pytest.mark.parametrize(
    ("kind", "part"),
    [
        ("llama4_text", "2 expert layers"),
        ("bloom", "2 MLPs"),
        ("zamba2", "1 MLP"),
        ("recurrent_gemma", "loss is fused"),
    ],
    ids=["stacked experts", "a residual", "a layer's index", "a soft cap by the tanh method"],
)
def test_parts_that_are_called_in_unusual_ways_are_tiled(kind, part, kernel_log):
    if kind == "zamba2" and pytest.importorskip("transformers").__version__.startswith("5.0."):
        pytest.skip("the stock Zamba2 of transformers 5.0 cannot run without rotary embeddings")
    batch = lm_batch() | {"use_cache": False}
    torch.testing.assert_close(lm_step(patch(tiny_model(kind), **CHUNKS), batch), lm_step(tiny_model(kind), batch))
    assert part in kernel_log()


class NormWithState(nn.LayerNorm):
    def forward(self, x, state=()):
        return super().forward(x), state


@pytest.mark.parametrize(
    ("norm", "arguments"), [(NormWithState(8), ()), (NormWithState(8), ([],)), (nn.LayerNorm((4, 8)), ())]
)
def test_a_module_that_only_has_a_norms_name_gets_no_warning(norm, arguments, caplog, kernel_log):
    model = tiny_lm()
    model.model.extra = norm = copy.deepcopy(norm)

    @model.model.register_forward_pre_hook
    def call_the_norm(*_):
        norm(torch.ones(3, 4, 8), *arguments)

    lm_step(patch(model), lm_batch())
    assert f"{type(norm).__name__} is not tiled" in kernel_log()
    assert all(record.levelno < logging.WARNING for record in caplog.records if record.name == "weighbridge")


@pytest.mark.parametrize("family", ["llama", "phi3"], ids=["hand-written", "recomputed"])
def test_an_input_changed_in_place_is_an_error_under_checkpointing_too(family):
    model = patch(checkpointed(as_peft(tiny_lm(family), target_modules=["o_proj"])), **CHUNKS)
    model.get_decoder().layers[0].mlp.register_forward_hook(lambda _, args, y: y * args[0].mul_(2).sigmoid())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        lm_step(model, lm_batch())


@pytest.mark.parametrize("has_kernel", [False, True], ids=["the class's forward", "a Hub kernel"])
def test_a_norm_stays_tiled_after_hub_kernels_reset_its_forward(has_kernel, kernel_log):
    def doubled(norm, x):
        return 2 * type(norm).forward(norm, x)

    patched, stock = patch(tiny_lm(), **CHUNKS), tiny_lm()
    for norm in (patched.model.norm, stock.model.norm):  # As `kernelize` does, which `train()` may call.
        vars(norm).pop("forward", None)
        if has_kernel:
            norm.forward, norm._kernel_repo = MethodType(doubled, norm), object()
    assert_same_step(patched, stock)
    assert "5 norms" in kernel_log()
    assert_same_step(unpatch(patched), stock)
