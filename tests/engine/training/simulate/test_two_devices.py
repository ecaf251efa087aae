import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from weighbridge.engine.training.plan.planner import Planner
from weighbridge.engine.training.run import Run

UNTIED = {
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 768,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "vocab_size": 4000,
    "tie_word_embeddings": False,
}
TIED = UNTIED | {"tie_word_embeddings": True}
MIXED = {"dtype": "bfloat16", "autocast": True}
DEFAULTS = {"tokens": 128, "dtype": "float32", "trainer": "transformers", "sharding": "fsdp", "accumulation": 1}
CASES = [
    (UNTIED, {"trainer": "plain", "accumulation": 2}),
    (UNTIED, {"sharding": "ddp", "accumulation": 2}),
    (UNTIED, {**MIXED, "checkpointing": True}),
    (TIED, {**MIXED, "accumulation": 2}),
    (UNTIED, {**MIXED, "trainer": "sft", "lora_rank": 16, "checkpointing": True}),
    (UNTIED, {"trainer": "dpo", "tokens": 8}),
    (TIED, {"trainer": "dpo", "tokens": 8}),
]


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(torch.cpu.Stream, "record_event"), reason="This torch cannot run FSDP2 on a CPU.")
def test_ddp_and_fsdp2_need_what_was_predicted(tmp_path):
    pytest.importorskip("trl")
    cases = [(config, DEFAULTS | settings) for config, settings in CASES]
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    script = Path(__file__).with_name("users_script.py")
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    ranks = [subprocess.Popen([sys.executable, script, rank, tmp_path], env=environment) for rank in "01"]
    try:
        plans = [
            Planner(config).footprint(Run("", gpus=2, fsdp_version=2, eval_batch=1, **settings))
            for config, settings in cases
        ]
        assert [rank.wait(timeout=250) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    measured = json.loads((tmp_path / "peaks-0.json").read_text())
    predicted = [[plan.total_bytes, plan.evaluation_bytes] for plan in plans]
    for case, ours, real in zip(cases, predicted, measured, strict=True):
        print(case[1], *(f"{b / 2**20:.1f} MiB, predicted {a / b - 1:+.1%};" for a, b in zip(ours, real, strict=True)))
    assert predicted == [pytest.approx(each, rel=0.05) for each in measured]
