"""Plans for the tiled model at lengths where the layers' saved inputs, masks and scores decide what fits."""

from dataclasses import replace

import pytest

from support.steps import LLAMA_8B, planned
from support.versions import can_tile_attention
from weighbridge.engine.training.plan import alternatives, planning

LLAMA = {"model_type": "llama", "dtype": "bfloat16"} | LLAMA_8B
QLORA = {"lora_rank": 32, "four_bit": True}
HIDDEN_BYTES, LAYERS = 4096 * 2, 32


def test_offloading_moves_the_layers_inputs_from_the_card_to_the_host():
    planner, run = planned(LLAMA, 131072, card="4090", offload=True, **QLORA)
    plan = planning.verdict(planner, run, "")
    kept = planner.footprint(replace(run, tiled=True, offload=False))
    assert (plan.stock.host_bytes, kept.host_bytes, plan.tiled.host_bytes) == (0, 0, LAYERS * 131072 * HIDDEN_BYTES)
    assert kept.total_bytes - plan.tiled.total_bytes == pytest.approx(plan.tiled.host_bytes, rel=0.1)
    assert (kept.verdict, plan.tiled.verdict) == ("no", "fits")


def test_a_mac_gains_nothing_from_offloading_and_is_told_so():
    planner, run = planned(LLAMA, 1024, card="Apple 64GB", offload=True, lora_rank=8)
    plan = planning.verdict(planner, run, "")
    assert plan.tiled == planner.footprint(replace(run, tiled=True, offload=False))
    assert any("saves nothing" in finding.message for finding in plan.findings)


@pytest.mark.slow
def test_offloading_is_offered_before_a_shorter_sequence_and_can_be_pasted():
    planner, run = planned(LLAMA, 131072, card="4090", **QLORA)
    offered = alternatives.apply(run, next(alternatives.search(planner, run)))
    assert (offered.tokens, offered.patch_call("model")) == (131072, "patch(model, offload=True)")


@pytest.mark.skipif(not can_tile_attention(), reason="needs a later transformers")
@pytest.mark.parametrize("settings", [{"card": "T4", "dtype": "float16"}, {"card": "4090", "padded": True}], ids=str)
def test_the_tiled_step_grows_linearly_where_the_stock_one_has_a_mask_or_scores(settings):
    planner, run = planned(LLAMA | {"num_hidden_layers": 2, "vocab_size": 1000}, 2, lora_rank=8, **settings)

    def growth(tiled):
        short, long = (planner.footprint(replace(run, tokens=n, tiled=tiled)).step_bytes for n in (1 << 16, 1 << 18))
        return long / short

    assert growth(tiled=True) <= 4 < 6 < growth(tiled=False)
