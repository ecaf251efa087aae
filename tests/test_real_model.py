"""SmolLM2-135M-Instruct, saved again in 60 MB shards."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from support.jobs import check, command_json, result_of
from support.models import checkpointed
from support.real import SMOLLM2, smollm2
from weighbridge.engine.api.requests import Load, Merge, Score
from weighbridge.engine.jobs.workspace import Workspace
from weighbridge.engine.kernels import patch
from weighbridge.engine.kernels.common.logs import log_once

pytestmark = pytest.mark.hub

SENTENCES = [
    "A weighbridge weighs a lorry twice, once when it arrives and once when it leaves.",
    "The difference is the load.",
    "Steel plates rest on load cells, which turn a small bend into a small voltage.",
    "Rain adds a little weight.",
    "The driver stops with every wheel on the deck and waits for the green light.",
    "A ticket shows the time and the tonnes.",
    "Once a year an inspector brings a set of test weights and checks the whole range.",
    "Mud under the deck causes errors.",
    "Quarries, farms and ports all sell their goods by the readings that it gives.",
    "An overloaded lorry is sent back.",
]


@pytest.fixture(scope="module")
def original():
    try:
        return smollm2()
    except OSError as error:
        pytest.skip(f"the Hub is out of reach: {error}")


@pytest.fixture(scope="module")
def sharded(original, tmp_path_factory):
    folder = tmp_path_factory.mktemp("smollm2")
    original.save_pretrained(folder, max_shard_size="60MB")
    AutoTokenizer.from_pretrained(SMOLLM2).save_pretrained(folder)
    return folder


def test_inspect_lists_every_part_and_272_tensors(sharded):
    status, inspection = command_json("inspect", sharded)
    files = sorted(path.name for path in sharded.glob("*.safetensors"))
    assert len(files) > 1
    assert (status, [part["file"] for part in inspection["parts"]], len(inspection["tensors"])) == (0, files, 272)


def test_check_finds_nothing(sharded):
    status, report = command_json("check", sharded)
    assert (status, report["findings"]) == (0, [])
    assert [each.code for each in check(SMOLLM2, checksums=True).findings] == ["checksums-match"]


def test_load_gives_the_weights_that_transformers_has(sharded, original):
    workspace = Workspace()
    result_of(Load(str(sharded), "cpu"), workspace)
    torch.testing.assert_close(workspace.weights, dict(original.named_parameters()), rtol=0, atol=0)


def test_the_smallest_chunk_needs_less_than_half_the_baselines_memory(sharded):
    status, sweep = command_json(
        "sweep", sharded, "--kernel", "mlp", "--tokens", "4096", "--repeats", "1", "--dtype", "fp32", "--chunks", "32"
    )
    assert (status, sweep["setup"]["hidden"], sweep["setup"]["intermediate"]) == (0, 576, 1536)
    assert {"chunk_tokens", "peak_bytes", "predicted_bytes", "seconds"} <= sweep["points"][0].keys()
    assert sweep["points"][0]["peak_bytes"] < sweep["baseline"]["peak_bytes"] / 2


@pytest.mark.parametrize("name", ["openai-community/gpt2", "google-t5/t5-small"])
@pytest.mark.usefixtures("original")
@pytest.mark.slow
def test_models_from_the_hub_are_sound(name):
    status, report = command_json("check", name, "--checksums")
    assert (status, {finding["code"] for finding in report["findings"]} - {"other-weights"}) == (0, {"checksums-match"})


def train(model, optimizer, rates):
    """Yields after each step."""
    ids = AutoTokenizer.from_pretrained(SMOLLM2)("A weighbridge weighs a loaded lorry.", return_tensors="pt").input_ids
    for optimizer.param_groups[0]["lr"] in rates:
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield ids


@pytest.mark.slow
def test_a_trained_lora_passes_and_merges(sharded, tmp_path):
    base = AutoModelForCausalLM.from_pretrained(sharded, dtype=torch.float32)
    model = get_peft_model(base, LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
    *_, ids = train(model, torch.optim.AdamW(model.parameters()), [5e-4] * 3)
    model.save_pretrained(adapter := tmp_path / "adapter")
    report = check(adapter, base=str(sharded), dtype="float32")
    assert (report.adapter.verdict, report.findings) == ("210 of 210 modules apply to this base, at scale 2.0.", ())

    result_of(Merge(str(adapter), str(tmp_path / "merged"), str(sharded), "float32"))
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    with torch.no_grad():  # In float64, so that only the merge's own rounding is measured, and not that of 30 layers.
        torch.testing.assert_close(merged.double()(ids).logits, model.double()(ids).logits, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_a_run_that_diverges_in_float16_has_its_last_sound_checkpoint_named(sharded, tmp_path):
    base = AutoModelForCausalLM.from_pretrained(sharded, dtype=torch.float16)
    config = LoraConfig(target_modules="all-linear", exclude_modules=r".*layers\.(1?\d|2[0-7])\..*")
    model = get_peft_model(base, config, autocast_adapter_dtype=False)
    for step, _ in enumerate(train(model, torch.optim.SGD(model.parameters()), [0.1, 0.1, 1e4, 1e4, 1e4]), 1):
        model.save_pretrained(tmp_path / f"checkpoint-{step}")
    assert not all(parameter.isfinite().all() for parameter in model.parameters())
    report = check(tmp_path)
    assert (report.findings[0].code, report.adapter.last_sound) == ("nan-values", str(tmp_path / "checkpoint-2"))


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_thirty_lora_steps_follow_the_same_curve_with_and_without_patch(sharded, caplog):
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2)
    encoded = [
        tokenizer(pair, padding=True, return_tensors="pt") for pair in zip(SENTENCES[::2], SENTENCES[1::2], strict=True)
    ]
    batches = [{**each, "labels": each.input_ids.masked_fill(each.attention_mask == 0, -100)} for each in encoded]
    assert not any(batch["attention_mask"].all() for batch in batches)

    def curve(change):
        torch.manual_seed(0)
        base = checkpointed(AutoModelForCausalLM.from_pretrained(sharded, dtype=torch.float32))
        model = change(get_peft_model(base, LoraConfig(r=16, target_modules="all-linear"))).train()
        optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
        for batch in batches * 6:
            (loss := model(**batch, use_cache=False).loss).backward()
            optimizer.step()
            optimizer.zero_grad()
            yield loss.item()

    log_once.cache_clear()
    caplog.set_level("INFO", "weighbridge")
    stock = list(curve(lambda model: model))
    patched = list(curve(lambda model: patch(model, mlp_chunk_tokens=12, loss_chunk_tokens=12, offload=True)))
    largest = max(abs(ours - theirs) for ours, theirs in zip(patched, stock, strict=True))
    print(
        f"Loss {stock[0]:.6f} to {stock[-1]:.6f}; patched, {patched[0]:.6f} to {patched[-1]:.6f}; within {largest:.1e}"
    )
    assert "tiled 120 LoRA projections, 30 MLPs, 30 attention layers, 61 norms" in caplog.text
    assert "wait in the host's memory" in caplog.text and "The loss is fused" in caplog.text
    assert sum(stock[-5:]) < 0.8 * sum(stock[:5])
    assert patched == pytest.approx(stock, rel=1e-3)  # Adam magnifies rounding, step after step.


def test_score_agrees_with_transformers(sharded, tmp_path):
    (path := tmp_path / "a.txt").write_text("The capital of France is Paris. The capital of Italy is Rome.")
    ids = AutoTokenizer.from_pretrained(SMOLLM2)(path.read_text(), return_tensors="pt").input_ids
    expected = AutoModelForCausalLM.from_pretrained(sharded, dtype=torch.float32)(ids, labels=ids).loss.item()
    scores = result_of(Score(SMOLLM2, str(path), prompt="The capital of Spain is", device="cpu"))
    assert (scores.base.nll, scores.base.sample.split()[0]) == (pytest.approx(expected, rel=1e-5), "Madrid.")
