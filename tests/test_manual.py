"""The manual's three jobs, as it gives them, on a tiny model and short sequences."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch

from support.adapters import AdapterFactory, load_model, logits_of
from support.files import cut
from support.models import tiny_lm, with_tokenizer
from weighbridge.app.storage import saved_results

ROOT = Path(__file__).parents[1]
TEXT = "A weighbridge weighs a loaded lorry.\n" * 8


def blocks(page, language):
    found = re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    return [block.replace("16k", "128").replace("16384", "128") for block in found]


def commands(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("weighbridge")]


@pytest.fixture
def workshop(tmp_path_factory, tmp_path, monkeypatch):
    made = AdapterFactory(tmp_path_factory)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(with_tokenizer(made.base("llama", vocab_size=260)), "my-model")
    return made


@pytest.mark.usefixtures("workshop")
def test_a_download_that_will_not_load(cli):
    find, again = commands("docs/jobs/download.md")
    shard = sorted(Path("my-model").glob("*.safetensors"))[1]
    whole = shard.read_bytes()
    cut(shard, 100)
    refused = cli(*find, "--no-config")  # The second check compares with the config.
    assert refused.returncode == 1 and f"{shard.name} is cut short by 100 bytes" in refused.stdout
    shard.write_bytes(whole)
    assert cli(*again).returncode == 0


def test_a_fine_tune_that_answers_like_its_base(workshop, cli):
    made = workshop.adapter(base=Path("my-model")).copy(Path("my-adapter"))
    made.rename("base_model.", "_orig_mod.base_model.")
    Path("held-out.txt").write_text(TEXT)
    diagnose, *rest = commands("docs/jobs/fine-tune.md")
    status, report = cli.json(*diagnose)
    assert (status, report["findings"][0]["code"]) == (1, "wrapper-prefix")
    for words in rest:
        finished = cli(*words)
        assert finished.returncode == 0, finished.stdout
    torch.testing.assert_close(logits_of(load_model(Path("merged"))), made.logits)


@pytest.mark.usefixtures("workshop")
def test_long_sequences_on_one_card(cli):
    plan, sweep = commands("docs/jobs/memory.md")
    advice = cli.json(*plan)[1]["advice"]
    assert (
        cli(*sweep, "--repeats", "1").returncode == 0
        and saved_results.read(Path("mlp.wbrun.json")).sweep.setup.hidden == 32
    )
    pasted, training = blocks("docs/jobs/memory.md", "python")
    assert "LoraConfig(r=16" in advice["python"]
    exec(advice["python"], {})
    Path("train.txt").write_text(TEXT)
    exec(pasted + training, script := {})
    assert script["trainer"].state.global_step == 9
    assert cli("check", "my-adapter", "--base", "my-model").returncode == 0


def test_the_examples_of_the_python_api_run():
    model, hidden, weight = tiny_lm(), torch.randn(5, 8), torch.randn(7, 8)
    given = {"model": model, "mlp": model.model.layers[0].mlp, "hidden": hidden, "weight": weight}
    given |= {"logits": hidden @ weight.T, "targets": torch.arange(5)}
    exec("from weighbridge.engine.kernels import *", given)
    for block in (*blocks("README.md", "python"), *blocks("docs/kernels.md", "python")):
        exec(block, given)
    torch.testing.assert_close(given["loss"], torch.nn.functional.cross_entropy(given["logits"], given["targets"]))


def test_every_link_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")):
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            headings = re.findall("^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
            assert anchor in (re.sub("[^a-z _-]", "", each.lower()).replace(" ", "-") for each in headings), anchor
