import os
import re
import shlex
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from support.jobs import command
from weighbridge.app.cli import runner
from weighbridge.app.cli.application import COMMANDS, build_cli
from weighbridge.app.main import _extract_engine_flag, command_names
from weighbridge.app.present.command_lines import command_line
from weighbridge.app.storage import settings
from weighbridge.engine.api import requests as r

ROOT = Path(__file__).parents[3]
CLI = build_cli()
ODD = "-my 'odd' $(path); é"
STEP = r.Step(ODD, 16384, 2, "float16", 8, ("q_proj", "v_proj"), 0.05, True, True, False, False, "sgd", True, "cpu")
STEP = replace(STEP, trainer="dpo", accumulation=4, eval_batch=2, keep_outputs=True, attention="eager", padded=True)
EVERY_FIELD_SET = [
    r.WriteSample(ODD, True),
    r.Inspect(ODD),
    r.Check(ODD, False, True, "base", "vllm", "float16"),
    r.Load(ODD, "cuda:1"),
    r.DescribeTensor(ODD, "a.b"),
    r.SurveyLayers(ODD),
    r.Selftest("cuda:1"),
    r.ComputeSpectrum(ODD, "a.b"),
    r.Consolidate(ODD, "out", 2 * 10**9 + 1, "float32", ("a=1", 'b={"c": 2}'), True, False),
    r.Diff("a", ODD),
    r.Repair(ODD, "out", "base", "tgi", 0.5, "first", True, True, True),
    r.Repair("preview", None),
    r.Merge(ODD, "out", "-base", "bfloat16", True),
    r.Score(ODD, "a.txt", "adapter", 64, 128, 0.1, "Once upon", "float32", "cpu", "cp1251"),
    r.Sweep(512, ODD, "loss", 8, 16, 32, "gelu", "float32", True, "cpu", (4, 8), 2, 3 << 20),
    r.Fit(**vars(STEP), gpus=4, sharding="fsdp", budget_bytes=24 << 30),
]


class Submitted(Exception):
    """Stops a command at its first request."""


@pytest.fixture
def request_of(monkeypatch, tmp_path):
    """Return a function that gives the first request that a command line sends to the engine."""

    def stop(request):
        raise Submitted(request)

    def parse(line):
        finished = CliRunner().invoke(CLI, _extract_engine_flag(shlex.split(line, comments=True)[1:]))
        assert isinstance(finished.exception, Submitted), f"{line}\n{finished.output}"
        return finished.exception.args[0]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(runner, "_shared_supervisor", lambda: SimpleNamespace(submit=stop))
    monkeypatch.setattr("weighbridge.app.window.launch.launch", stop)
    monkeypatch.setattr("weighbridge.app.cli.commands.record._become", lambda command, _environment: stop(command))
    return parse


@pytest.mark.parametrize("original", EVERY_FIELD_SET, ids=lambda original: type(original).__name__)
def test_a_copied_command_makes_the_same_request_as_the_window(original, request_of):
    assert request_of(command_line(original, "ssh://box")) == original
    assert os.environ["WEIGHBRIDGE_ENGINE"] == "ssh://box"


def test_a_copied_command_leaves_out_the_defaults():
    step = r.Step("my-model", 4096, lora_rank=16, four_bit=True)
    fit = replace(r.Fit(**vars(step)), budget_bytes=24 << 30, curve=True)
    assert command_line(fit) == "weighbridge fit my-model --tokens 4096 --lora-rank 16 --qlora --budget 24GiB"
    assert command_line(r.Measure("m", 8, tiled=True)) == "weighbridge fit --measure m --tokens 8"
    assert command_line(r.ListDevices()) is None


def test_settings_from_a_training_config_are_copied_as_flags(request_of):
    request = r.Fit("m", 1024, 8, trainer="sft", checkpointing=True, padded=True, eval_batch=8, double_quant=False)
    assert request_of(command_line(replace(request, training_config="sft.yaml"))) == request


def test_a_copied_measurement_keeps_the_settings_of_its_step(request_of):
    assert request_of(command_line(r.Measure(**vars(STEP), run_anyway=True))) == r.Fit(**vars(STEP))


def test_the_built_in_engine_is_named_if_another_is_saved():
    settings.save(engine="ssh://box")
    assert command_line(r.Inspect("a")) == "weighbridge inspect a --engine builtin"


def test_every_command_in_the_help_and_the_manual_parses(request_of):
    pages = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")))
    lines = re.findall("^weighbridge .*", pages, re.MULTILINE)
    documented = [line for line in lines if line.split()[1] in command_names()]
    assert len(documented) > 15
    for line in (*documented, *(f"weighbridge {line}" for examples in COMMANDS.values() for line in examples)):
        assert request_of(line)


def test_help_ends_with_examples():
    assert "$ weighbridge merge my-adapter merged --base my-model" in CliRunner().invoke(CLI, ["merge", "-h"]).output


def test_a_shell_gets_completions_and_no_window():
    asking = {"_WEIGHBRIDGE_COMPLETE": "complete_bash", "COMP_WORDS": "weighbridge check --ru", "COMP_CWORD": "2"}
    assert command(env=os.environ | asking).stdout.split() == ["--runtime"]


@pytest.mark.parametrize("no_color", ["", "1"])
def test_no_color_turns_the_colours_off(no_color, sample):
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm-256color", "NO_COLOR": no_color}
    printed = command("check", sample / "adapter-broken", env=os.environ | terminal).stdout
    assert bool(re.search(r"\x1b\[(\d+;)*3\d", printed)) == (not no_color)
