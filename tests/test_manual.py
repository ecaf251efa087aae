"""The manual's three jobs, as it gives them, on a tiny model and short sequences."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch

from support.adapters import AdapterFactory, load_model, logits_of
from support.files import cut
from support.jobs import command, command_json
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
def test_a_download_that_will_not_load():
    find, again = commands("docs/jobs/download.md")
    part = sorted(Path("my-model").glob("*.safetensors"))[1]
    whole = part.read_bytes()
    cut(part, 100)
    refused = command(*find, "--no-config")  # Which takes ten seconds, and is left to the second check.
    assert refused.returncode == 1 and f"{part.name} is cut short by 100 bytes" in refused.stdout
    part.write_bytes(whole)
    assert command(*again).returncode == 0


def test_a_fine_tune_that_answers_like_its_base(workshop):
    made = workshop.adapter(base=Path("my-model")).copy(Path("my-adapter"))
    made.rename("base_model.", "_orig_mod.base_model.")
    Path("held-out.txt").write_text(TEXT)
    diagnose, *rest = commands("docs/jobs/fine-tune.md")
    status, report = command_json(*diagnose)
    assert (status, report["findings"][0]["code"]) == (1, "wrapper-prefix")
    for words in rest:
        finished = command(*words)
        assert finished.returncode == 0, finished.stdout
    torch.testing.assert_close(logits_of(load_model(Path("merged"))), made.logits)


@pytest.mark.usefixtures("workshop")
def test_long_sequences_on_one_card():
    plan, sweep = commands("docs/jobs/memory.md")
    advice = command_json(*plan)[1]["advice"]
    assert (
        command(*sweep, "--repeats", "1").returncode == 0
        and saved_results.read(Path("mlp.wbrun.json")).sweep.setup.hidden == 32
    )
    pasted, training = blocks("docs/jobs/memory.md", "python")
    assert "LoraConfig(r=16" in advice["python"]
    exec(advice["python"], {})
    Path("train.txt").write_text(TEXT)
    exec(pasted + training, script := {})
    assert script["trainer"].state.global_step == 9
    assert command("check", "my-adapter", "--base", "my-model").returncode == 0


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
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            headings = re.findall("^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
            assert anchor in (re.sub("[^a-z _-]", "", each.lower()).replace(" ", "-") for each in headings), anchor


def test_every_finding_is_in_the_reference():
    source = "".join(
        path.read_text(encoding="utf-8") for name in ("app", "engine") for path in (ROOT / name).rglob("*.py")
    )
    codes = set(
        re.findall(r'(?:"(?:error|warning|note)",\s+|code = )"([a-z0-9]+(?:-[a-z0-9]+)*)",?\s(?!\s*"note")', source)
    )
    listed = set(re.findall("`([a-z0-9-]+)`", (ROOT / "docs/findings.md").read_text(encoding="utf-8")))
    assert len(codes) > 60 and codes - listed == set()
