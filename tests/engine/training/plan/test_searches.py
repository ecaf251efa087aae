from dataclasses import replace
from pathlib import Path

import pytest

from support.steps import LLAMA_8B, planned
from support.versions import can_tile_attention
from weighbridge.engine.api import cards
from weighbridge.engine.training.plan import alternatives, limits, planning
from weighbridge.engine.training.predict import trl_head

GIB = 1 << 30
LLAMA = {
    "model_type": "llama",
    "dtype": "bfloat16",
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 3,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
}


def test_the_verdict_is_tight_when_the_run_fits_by_under_a_twentieth():
    planner, run = planned(LLAMA, 2048, device="cuda", expandable_segments=True)
    needed_bytes = planner.footprint(run).needed_bytes
    footprints = [planner.footprint(replace(run, budget_bytes=int(needed_bytes * share))) for share in (0.98, 1, 1.06)]
    assert [(each.verdict, each.fits) for each in footprints] == [("no", False), ("tight", True), ("fits", True)]
    assert footprints[0].total_bytes + sum(footprints[0].allowances.values()) == footprints[0].needed_bytes


def test_the_largest_batch_fits_and_the_next_does_not():
    planner, run = planned(LLAMA, 1024, card="4090")
    batch = limits.largest_batch(planner, run)
    assert batch > 1
    assert [planner.footprint(replace(run, batch=size)).fits for size in (batch, batch + 1)] == [True, False]


def test_evaluation_can_be_what_does_not_fit_and_the_cheapest_remedy_changes_only_that():
    planner, run = planned(LLAMA, 2048, card="4090", optimizer="adamw-fused", eval_batch=16, expandable_segments=True)
    footprint = planner.footprint(run)
    logits_bytes = 16 * 2048 * 128256 * (2 + 4 + 4)  # In bfloat16, cast to float32, and their log-softmax.
    assert footprint.evaluation_bytes == pytest.approx(3 * footprint.weights_bytes + logits_bytes, rel=0.02)
    assert footprint.total_bytes < run.budget_bytes and footprint.verdict == "no"
    assert [change.settings for change in next(alternatives.search(planner, run))] == [{"eval_batch": 4}]


def test_each_alternative_fits_with_room_and_keeps_the_effective_batch():
    planner, run = planned(LLAMA, 2048, batch=8, card="4090", optimizer="sgd", expandable_segments=True)
    found = [alternatives.apply(run, changes) for changes in alternatives.search(planner, run)]
    assert planner.footprint(run).verdict == "no" and len(set(found)) == len(found) > 1
    assert found[0].tiled and found[0].tokens == run.tokens and not found[0].lora_rank
    for changed in found:
        assert (planner.footprint(changed).verdict, changed.batch * changed.accumulation) == ("fits", 8)


def test_a_card_without_flash_attention_is_first_offered_the_efficient_kernel():
    options = {"card": "T4", "dtype": "float16", "lora_rank": 8, "expandable_segments": True}
    planner, run = planned(LLAMA | {"vocab_size": 1000}, 8192, **options)
    assert {"attention": "efficient"} in [change.settings for change in next(alternatives.search(planner, run))]


def test_a_run_fits_on_the_cards_that_have_the_memory_for_it():
    planner, run = planned(LLAMA, 2048, batch=8, card="4090")
    fitting = limits.cards_that_fit(planner, run)
    assert 24 * GIB < planner.footprint(run).needed_bytes < 40 * GIB
    assert cards.parse_card("A100-80GB") in fitting and cards.parse_card("4090") not in fitting


def test_a_t4_is_warned_of_bfloat16_and_of_the_math_kernel():
    codes = {
        card: [finding.code for finding in planning.verdict(*planned(LLAMA, 4096, card=card), "").findings]
        for card in ("T4", "4090")
    }
    assert codes == {"T4": ["no-bfloat16", "quadratic-attention"], "4090": []}


def test_a_trl_without_a_tiled_head_is_named(monkeypatch):
    monkeypatch.setattr("weighbridge.engine.runtime.requirements.version_of", {"trl": "0.24.0"}.get)
    (finding,) = planning.verdict(*planned(LLAMA, 256, card="4090", trainer="sft"), "").findings
    assert finding.code == "older-trainer" and "0.24.0" in finding.message


def test_a_card_is_the_budget_of_a_plan_for_the_cpu():
    _, run = planned(LLAMA, 256, card="T4", device="cpu")
    assert (run.card, run.budget_bytes) == (None, 14_912 << 20)


def test_a_padded_run_on_a_t4_is_warned_that_a_full_batch_would_not_fit():
    config = LLAMA | {"vocab_size": 1000}
    plan = planning.verdict(*planned(config, 4096, batch=2, card="T4", dtype="float16", padded=True), "")
    assert (plan.stock.verdict, [finding.code for finding in plan.findings]) == ("fits", ["quadratic-attention"])


def test_a_paged_optimizers_state_waits_on_the_host_except_on_windows():
    plans = [planned(LLAMA, 128, card="4090", optimizer="paged-adamw-32bit", platform=on) for on in ("linux", "wsl")]
    linux, wsl = (planner.footprint(run) for planner, run in plans)
    state_bytes = pytest.approx(4 * linux.weights_bytes, rel=1e-3)  # Two float32 moments for each 16-bit weight.
    assert (linux.host_bytes, wsl.host_bytes, wsl.allowances["paged_optimizer"]) == (state_bytes, 0, state_bytes)


@pytest.mark.usefixtures("fresh_traces")
def test_trl_pads_to_a_multiple_of_128_tokens_on_hopper_alone(monkeypatch):
    # Before torch 2.8, TRL copies a tile of the head to float32, which outweighs the activations of so few tokens.
    monkeypatch.setattr(trl_head, "_CUDA_SUMS_IN_FLOAT32", True)

    def step_bytes(card, tokens, **settings):
        planner, run = planned(LLAMA, tokens, card=card, trainer="sft", lora_rank=8, **settings)
        return planner.footprint(run).step_bytes

    assert step_bytes("H100", 129) == pytest.approx(step_bytes("H100", 256, padded=True), rel=0.02)
    assert step_bytes("A100-80GB", 129) < 0.6 * step_bytes("A100-80GB", 256)


def test_the_longest_sequence_stops_where_learned_positions_end():
    assert limits.longest_tokens(*planned({"model_type": "gpt2", "n_layer": 2}, 512, card="H100")) == 1024


def test_advice_that_only_just_fits_is_called_tight():
    planner, run = planned(LLAMA, 2048, card="4090", lora_rank=8, expandable_segments=True)
    budget_bytes = int(1.02 * planner.footprint(replace(run, tiled=True)).needed_bytes)
    advice = planning.advice(planner, replace(run, budget_bytes=budget_bytes), "")
    assert (advice.tiled, advice.verdict) == (True, "tight") and "is tight with patch" in advice.words


def test_a_run_that_fits_is_not_advised_to_become_tight_or_slower():
    config = LLAMA | {"vocab_size": 1000, "num_hidden_layers": 12}
    planner, run = planned(config, 2048, card="4090", lora_rank=8, checkpointing=True, expandable_segments=True)
    without = planner.footprint(replace(run, checkpointing=False, tiled=True))
    advice = planning.advice(planner, replace(run, budget_bytes=int(1.02 * without.needed_bytes)), "")
    assert (advice.is_unchanged, advice.checkpointing, advice.tiled, advice.verdict) == (True, True, False, "fits")


@pytest.mark.skipif(not can_tile_attention(), reason="needs a later transformers")
def test_an_alternative_for_a_padded_run_on_a_t4_also_fits_a_batch_without_padding():
    options = {"batch": 16, "card": "T4", "dtype": "float16", "lora_rank": 8, "padded": True}
    planner, run = planned(LLAMA | {"vocab_size": 1000}, 8192, **options, expandable_segments=True)
    run = replace(run, pads_batches=True)
    offered = [alternatives.apply(run, changes) for changes in alternatives.search(planner, run)]
    assert ("efficient", 8192, False) in [(each.attention, each.tokens, each.tiled) for each in offered]
    assert all(planner.fits(replace(each, padded=False)) for each in offered)


def test_a_config_gets_an_alternative_that_needs_no_script():
    planner, run = planned(LLAMA, 8192, card="4090", optimizer="adamw-fused", expandable_segments=True)
    budget_bytes = int(0.95 * planner.footprint(replace(run, tiled=True)).needed_bytes)
    run = replace(run, budget_bytes=budget_bytes)
    from_flags, from_config = (
        [alternatives.apply(run, changes).tiled for changes in alternatives.search(planner, each)]
        for each in (run, replace(run, training_config="axolotl.yml"))
    )
    assert (from_flags, from_config) == ([True, True, True], [True, True, False])


@pytest.mark.slow
def test_the_manual_shows_the_python_that_its_plan_gives():
    planner, run = planned(LLAMA | LLAMA_8B, 16384, card="4090", lora_rank=16, four_bit=True)
    manual = (Path(__file__).parents[4] / "docs/jobs/memory.md").read_text(encoding="utf-8")
    assert f"```python\n{planning.advice(planner, run, 'my-model').python}\n```" in manual
