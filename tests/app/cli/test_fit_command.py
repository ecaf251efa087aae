import os
import shutil
from dataclasses import replace

import pytest

from support.jobs import command
from support.models import with_tokenizer
from support.steps import save_small
from weighbridge.app.cli.runner import run_or_exit
from weighbridge.engine.api.requests import MAX_SEQUENCE_TOKENS, Fit


def test_fit_plans_and_measures(tmp_path, cli):
    model = save_small(tmp_path, "llama", num_hidden_layers=2, max_position_embeddings=128)
    flags = ("--tokens=64", "--lora-rank=4", "--dtype=fp32", "--checkpointing", "--budget", "1 GiB", "--measure")
    status, plan = cli.json("fit", model, *flags, "--device", "cpu")
    assert (status, {each["severity"] for each in plan["findings"]} - {"note"}) == (0, set())
    for name in ("stock", "tiled"):
        assert plan[name]["fits"] and plan[name]["margin_bytes"] == 2**30 - plan[name]["total_bytes"]
        assert 0.95 < plan[name]["step_bytes"] / plan["measured"][name]["step_bytes"] < 1.05
    assert abs(plan["measured"]["stock"]["loss"] - plan["measured"]["tiled"]["loss"]) < 1e-4


SFT = """\
model_name_or_path: llama
max_length: 64
per_device_train_batch_size: 2
bf16: false
use_peft: true
lora_target_modules: [q_proj]
eval_strategy: epoch
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A folder with a small model named `llama`, and a TRL config for it."""
    folder = tmp_path_factory.mktemp("project")
    with_tokenizer(save_small(folder, "llama", num_hidden_layers=2, max_position_embeddings=128), pad_token="</s>")
    (folder / "sft.yaml").write_text(SFT)
    return folder


@pytest.fixture
def requests_of(cli, folder, monkeypatch):
    """Return a function that runs `fit` in that folder, and gives its `Fit` request without running that."""

    class Stopped(Exception):
        pass

    def run_unless_planning(request, **options):
        if isinstance(request, Fit):
            raise Stopped(request)
        return run_or_exit(request, **options)

    def run(*words):
        with pytest.raises(Stopped) as stopped:
            cli("fit", *words, cwd=folder)
        return stopped.value.args[0]

    monkeypatch.setattr("weighbridge.app.cli.commands.fit.run_or_exit", run_unless_planning)
    return run


@pytest.mark.parametrize(
    ("flags", "changed"),
    [
        ("--card 4090", {"card": "RTX 4090"}),
        ("--batch 1 --optimizer adamw", {"batch": 1, "padded": False, "optimizer": "adamw"}),
        ("--trainer plain --lora-dropout 0", {"trainer": "plain", "lora_dropout": 0}),
        ("--lora-targets all-linear", {"lora_targets": ()}),
        ("--no-checkpointing --no-eval", {"checkpointing": False, "eval_batch": None}),
        ("--no-lora", {"lora_rank": None, "lora_targets": (), "lora_dropout": 0}),
        ("--model other", {"path": "other"}),
    ],
)
def test_exactly_the_typed_flags_override_a_config(flags, changed, requests_of):
    configured = requests_of("sft.yaml")
    assert (configured.trainer, configured.batch, configured.checkpointing, configured.eval_batch) == (
        "sft",
        2,
        True,
        8,
    )
    assert requests_of("sft.yaml", *flags.split()) == replace(configured, **changed)


def test_a_model_is_still_a_model_under_any_name_or_beside_saved_arguments(requests_of, folder):
    shutil.copy(folder / "llama/config.json", folder / "small.json")
    (folder / "checkpoint-5").mkdir()
    (folder / "checkpoint-5/training_args.bin").touch()
    for model in ("small.json", "checkpoint-5"):
        assert requests_of(model, "--tokens", "8") == Fit(model, 8)


def test_a_dataset_needs_no_length(requests_of):
    assert requests_of("llama", "--data", "chats.jsonl").tokens == MAX_SEQUENCE_TOKENS


@pytest.mark.parametrize(
    ("config", "words", "message"),
    [
        ("", "llama", "Missing option '--tokens'."),
        ("", "llama --tokens 8 --model other", "--model goes with a training config"),
        ("max_length: 8", "usage.yaml", "Missing option '--model'."),
        ("model_name_or_path: llama\nmax_length: null", "usage.yaml", "Missing option '--tokens'."),
        (SFT, "usage.yaml --no-lora --lora-rank 4", "not both"),
    ],
)
def test_a_missing_or_contradictory_option_is_wrong_usage(config, words, message, cli, folder):
    (folder / "usage.yaml").write_text(config)
    finished = cli("fit", *words.split(), cwd=folder)
    assert finished.returncode == 2 and message in finished.stderr


def test_a_report_may_not_overwrite_the_config(cli, folder):
    os.link(folder / "sft.yaml", folder / "report.md")
    assert cli("fit", "sft.yaml", "--report", "report.md", "--force", cwd=folder).returncode == 2
    assert (folder / "sft.yaml").read_text() == SFT


def test_a_plan_carries_its_config_and_warns_of_what_it_leaves_out(cli, folder):
    (folder / "dora.yaml").write_text(f"{SFT}use_dora: true")
    status, plan = cli.json("fit", folder / "dora.yaml", "--device", "cpu", "--quick")
    assert (status, plan["tokens"], plan["training_config"]["tool"]) == (0, 64, "TRL")
    assert plan["trained_parameters"] == 2 * 16 * (128 + 128)  # Two layers, each with q_proj at TRL's default rank.
    assert {"key": "lora_r", "value": "16", "is_default": True} in plan["training_config"]["taken"]
    assert ("warning", "not-modelled") in [(each["severity"], each["code"]) for each in plan["findings"]]


@pytest.mark.slow
def test_the_suggested_lines_make_the_config_need_what_was_promised(cli, folder):
    text = "base_model: llama\nsequence_len: 128\nmicro_batch_size: 4\nbf16: false\npad_to_sequence_len: true\n"
    (path := folder / "axolotl.yaml").write_text(text)
    needed_bytes = cli.json("fit", path, "--device", "cpu", "--quick")[1]["tiled"]["needed_bytes"]
    _, plan = cli.json("fit", path, "--device", "cpu", "--budget", int(0.8 * needed_bytes))
    assert plan["advice"] and plan["alternatives"]
    for suggestion in (plan["advice"], *plan["alternatives"]):
        path.write_text(text + suggestion["config"])
        _, changed = cli.json("fit", path, "--device", "cpu", "--quick")
        if "patch(model, " not in suggestion["config"]:  # A plan is for the default chunks.
            assert changed["tiled" if suggestion["tiled"] else "stock"]["needed_bytes"] == suggestion["needed_bytes"]


@pytest.mark.slow
def test_a_configs_dataset_is_measured_at_the_planned_length(cli, folder):
    (folder / "texts.jsonl").write_text("".join(f'{{"text": "{"a" * length}"}}\n' for length in (10, 20, 90)))
    (folder / "data.yaml").write_text(f"{SFT}dataset_name: texts.jsonl\nmax_length: null\nattn_implementation: eager")
    status, plan = cli.json("fit", folder / "data.yaml", "--device", "cpu", "--quick", "--measure")
    assert (status, plan["tokens"]) == (0, 91)
    assert plan["measured"]["stock"]["predicted"]["total_bytes"] == plan["stock"]["total_bytes"]
    assert plan["measured"]["stock"]["total_bytes"] == pytest.approx(plan["stock"]["total_bytes"], rel=0.05)


def test_a_shell_completes_the_names_of_cards():
    words = {"COMP_WORDS": "weighbridge fit m --card RTX-409", "COMP_CWORD": "4"}
    finished = command(env=os.environ | words | {"_WEIGHBRIDGE_COMPLETE": "complete_bash"})
    assert "RTX-4090" in finished.stdout.split()
