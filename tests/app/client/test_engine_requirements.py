"""Runs each job in an environment that has only what docs/engines.md says that it needs."""

import re
from pathlib import Path

import pytest

from support.environments import environment_with
from support.jobs import command_json

MANUAL = Path(__file__).parents[3] / "docs/engines.md"
ROWS = [
    [re.findall(r"`(\w+)`", cell) for cell in line.split("|")[1:3]]
    for line in MANUAL.read_text().splitlines()
    if line.startswith("| `")
]


@pytest.mark.slow
@pytest.mark.parametrize(("jobs", "packages"), ROWS, ids=[jobs[0] for jobs, _ in ROWS])
def test_a_job_runs_with_the_packages_that_the_manual_lists(jobs, packages, sample, tmp_path):
    environment_with(tmp_path / "env", *packages)
    (tmp_path / "a.txt").write_bytes("Гадать наивно. Автомобильные весы взвешивают грузовик.".encode("cp1251"))
    model, adapter = sample / "model", sample / "adapter-sound"
    arguments = {
        "check": (adapter, "--base", model),
        "spectrum": (adapter, "model.layers.0.mlp.up_proj"),
        "diff": (model, model),
        "consolidate": (model, "consolidated", "--no-config", "--dtype", "fp32"),
        "repair": (adapter,),
        "merge": (adapter, "merged", "--base", model),
        "sample": ("sample",),
        "sweep": (model, "--tokens", "128", "--repeats", "1"),
        "fit": (model, "--tokens", "64", "--lora-rank", "4", "--measure"),
        "score": (model, "--adapter", adapter, "--text", "a.txt"),
        "selftest": (),
        "explain": (sample / "run-died", "--quick"),
    }
    for job in jobs:
        status, result = command_json(job, *arguments.get(job, (model,)), "--engine", tmp_path / "env", cwd=tmp_path)
        assert status == (job == "explain"), (job, result["findings"])
        assert job != "explain" or result["steps"], result["findings"]
