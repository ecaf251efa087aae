"""Checkpoints that torch's FSDP and DeepSpeed themselves wrote, on four processes."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

import support
from support.distributed import assert_same, consolidated
from support.jobs import faults

NEEDS_DEEPSPEED = pytest.mark.skipif(not find_spec("deepspeed"), reason="needs DeepSpeed")


@pytest.mark.slow
@pytest.mark.parametrize(("trainer", "count"), [("fsdp", 8), pytest.param("deepspeed", 3, marks=NEEDS_DEEPSPEED)])
def test_each_checkpoint_is_healthy_and_consolidates_to_the_trainers_own_weights(tmp_path, trainer, count):
    command = [sys.executable, "-m", "support.real_trainers", trainer, tmp_path]
    subprocess.run(command, cwd=Path(support.__path__[0]).parent, check=True, timeout=600)
    references = list(tmp_path.glob("*.expected"))
    assert len(references) == count
    for reference in references:
        folder = reference.with_suffix("")
        assert faults(folder) == []
        assert_same(consolidated(folder, reference.with_suffix(".out")), torch.load(reference))
