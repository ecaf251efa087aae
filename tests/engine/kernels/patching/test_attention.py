"""Attention that is tiled over its queries. The reference is always the unpatched model."""

from functools import partial

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from support.models import as_peft, checkpointed, lm_batch, lm_step, padded, step_bytes, tiny_lm
from support.shrinking import tiny_model
from support.versions import can_tile_attention, require_model_type
from weighbridge.engine.kernels import patch
from weighbridge.engine.kernels.patching.lazy_mask import LazyMask, MaskBlocks

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.skipif(not can_tile_attention(), reason="needs a later transformers")


def packed(batch):
    return batch | {"position_ids": torch.tensor([[*range(6), *range(7)]] * 2), "use_cache": False}


BATCHES = {"right": padded, "left": lambda batch: padded(batch, "left"), "packed": packed}


def model_with(family, attention, **settings):
    model = tiny_lm(family, **settings)
    model.config._attn_implementation = attention
    return model


def assert_tiled_and_same(make, batch, kernel_log, prepare=lambda model: model, chunk_tokens=4):
    patched = prepare(patch(make(), mlp_chunk_tokens=chunk_tokens))
    torch.testing.assert_close(lm_step(patched, batch), lm_step(make(), batch))
    assert "2 attention layers" in kernel_log() and "is not tiled" not in kernel_log()


@pytest.mark.parametrize("kind", BATCHES)
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("window", [None, 3])
def test_padding_packing_and_windows_give_the_stock_step(kind, attention, window, device, kernel_log):
    batch = {
        name: each.to(device) if torch.is_tensor(each) else each for name, each in BATCHES[kind](lm_batch()).items()
    }
    assert_tiled_and_same(lambda: model_with("mistral", attention, sliding_window=window).to(device), batch, kernel_log)


@pytest.mark.parametrize("family", ["gemma2", "gpt_oss", "gpt2"])
@pytest.mark.parametrize("reentrant", [False, True])
def test_soft_capping_sinks_and_checkpointing_give_the_stock_step(family, reentrant, kernel_log):
    settings = {"output_router_logits": False, "sliding_window": 3}
    batch = padded(lm_batch(), "left")
    make = partial(model_with, family, "eager", **settings)
    assert_tiled_and_same(make, batch, kernel_log, lambda model: checkpointed(model, reentrant))


def test_the_math_kernel_is_tiled_even_without_a_mask(device, kernel_log):
    with sdpa_kernel(SDPBackend.MATH):
        assert_tiled_and_same(lambda: as_peft(tiny_lm()).to(device), lm_batch(device=device), kernel_log)


def test_backward_replays_attentions_dropout():
    """The gradient is checked against the loss's finite difference, under the same masks."""
    model = patch(model_with("gpt2", "sdpa", attn_pdrop=0.3).double(), mlp_chunk_tokens=4).base_model
    x, direction, upstream = torch.randn(3, 2, 13, 32, dtype=torch.float64)

    def loss(x):
        torch.manual_seed(0)
        return (model(inputs_embeds=x).last_hidden_state * upstream).sum()

    (grad,) = torch.autograd.grad(loss(x.requires_grad_()), x)
    difference = (loss(x + 1e-6 * direction) - loss(x - 1e-6 * direction)).detach() / 2e-6
    torch.testing.assert_close((grad * direction).sum(), difference, rtol=1e-5, atol=0)


def test_attention_weights_are_still_returned_when_asked_for():
    batch = padded(lm_batch()) | {"output_attentions": True}
    patched, stock = patch(model_with("llama", "eager"), mlp_chunk_tokens=4), model_with("llama", "eager")
    torch.testing.assert_close(patched(**batch).attentions, stock(**batch).attentions)


def test_generation_from_a_padded_prompt_is_as_before():
    batch = padded(lm_batch(), "left")
    del batch["labels"]
    models = patch(tiny_lm("mistral", sliding_window=6), mlp_chunk_tokens=4), tiny_lm("mistral", sliding_window=6)
    assert torch.equal(*(model.eval().generate(**batch, max_new_tokens=6) for model in models))


def test_a_function_that_takes_positions_from_shapes_is_left_alone(monkeypatch, kernel_log):
    from transformers.models.llama import modeling_llama

    def with_a_bias(module, query, key, value, mask, **options):
        distance = torch.arange(query.shape[2])[:, None] - torch.arange(key.shape[2])
        return eager(module, query, key, value, mask - distance.abs(), **options)

    eager = modeling_llama.eager_attention_forward
    monkeypatch.setattr(modeling_llama, "eager_attention_forward", with_a_bias)
    patched, stock = patch(model_with("llama", "eager"), mlp_chunk_tokens=4), model_with("llama", "eager")
    torch.testing.assert_close(lm_step(patched, lm_batch()), lm_step(stock, lm_batch()))
    assert "LlamaAttention is not tiled: its result depends on the tokens' positions" in kernel_log()


def test_a_model_that_computes_with_its_mask_gets_the_real_one(kernel_log):
    stock, patched = tiny_lm(), patch(tiny_lm(), mlp_chunk_tokens=4)
    for layer in (*stock.model.layers, *patched.model.layers):
        layer.register_forward_pre_hook(
            lambda _, args, kwargs: (args, kwargs | {"attention_mask": kwargs["attention_mask"].triu(-2)}),
            with_kwargs=True,
        )
    torch.testing.assert_close(lm_step(patched, padded(lm_batch())), lm_step(stock, padded(lm_batch())))
    assert "computes with its whole tokens² mask" in kernel_log()


def test_a_lazy_mask_stays_lazy_when_cast_and_follows_changes_in_place():
    real = torch.full((1, 1, 6, 6), torch.finfo(torch.float32).min).triu(1)
    computed_whole = []
    blocks = MaskBlocks(lambda tile: real[:, :, tile.rows, tile.keys].clone(), 6, 6, lambda: computed_whole.append(1))
    mask = LazyMask.of(blocks)
    cast = mask.detach().to(torch.bfloat16)
    assert [(tile.rows.start, tile.keys.stop) for tile in cast.blocks.tiles(4)] == [(4, 6), (0, 4)]
    assert cast.dtype == torch.bfloat16 and not computed_whole
    mask[:, :, 0] = 0
    assert mask.blocks.tiles(4)[-1].keys == slice(0, 6) and computed_whole


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_memory_grows_linearly_with_a_sliding_window(attention):
    model = patch(checkpointed(model_with("gemma3_text", attention, sliding_window=64)), mlp_chunk_tokens=64)
    short, long = (step_bytes(model, padded(lm_batch(tokens))) for tokens in (256, 1024))
    assert long <= 4.2 * short


def test_a_padding_mask_may_be_reused_between_forward_and_backward():
    def grads(model):
        batch = padded(lm_batch(), "left")
        loss = model(**batch | {"attention_mask": (mask := batch["attention_mask"].bool())}).loss
        mask.fill_(True)
        return torch.autograd.grad(loss, [*model.parameters()])

    torch.testing.assert_close(grads(patch(tiny_lm(), mlp_chunk_tokens=4)), grads(tiny_lm()))


def test_a_padded_batch_that_fits_one_tile_gets_no_warning(kernel_log):
    lm_step(patch(tiny_lm()), padded(lm_batch(200)))
    assert "that is a single tile" in kernel_log() and "is not tiled" not in kernel_log()


@pytest.mark.parametrize("kind", ["glm4v_moe", "longcat_flash"], ids=["3D position_ids", "named MLA"])
def test_unusual_attention_is_tiled(kind, kernel_log):
    require_model_type(kind)
    batch = padded(lm_batch()) | {"use_cache": False}
    torch.testing.assert_close(
        lm_step(patch(tiny_model(kind), mlp_chunk_tokens=4), batch), lm_step(tiny_model(kind), batch)
    )
    assert "attention layers" in kernel_log() and "is not tiled" not in kernel_log()


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_aligned_tiles_have_aligned_keys_and_give_the_stock_step(attention, kernel_log):
    window = torch.ones(1, 1, 300, 300, dtype=torch.bool).tril().triu(-49)
    tiles = MaskBlocks(lambda tile: window[:, :, tile.rows, tile.keys], 300, 50).tiles(128)
    assert [tile.keys for tile in tiles] == [slice(128, 300), slice(0, 256), slice(0, 128)]
    make = partial(model_with, "mistral", attention, sliding_window=50)
    assert_tiled_and_same(make, padded(lm_batch(300)), kernel_log, chunk_tokens=128)
