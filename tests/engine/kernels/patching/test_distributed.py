import subprocess
import sys
from pathlib import Path

import torch


def test_ddp_and_fsdp2_give_the_right_gradients_on_ranks_with_different_token_counts(tmp_path):
    script = Path(__file__).with_name("distributed_cases.py")
    # In torch 2.6 FSDP2 cannot run on a CPU, whose streams lack this method.
    kind, cases = ("all", 24) if hasattr(torch.cpu.Stream, "record_event") else ("ddp", 6)
    ranks = [
        subprocess.Popen(
            [sys.executable, script, str(rank), tmp_path / "store", kind], stdout=subprocess.PIPE, text=True
        )
        for rank in range(2)
    ]
    try:
        outputs = [rank.communicate(timeout=200)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [(rank.returncode, out.count("matches")) for rank, out in zip(ranks, outputs, strict=True)] == [
        (0, cases)
    ] * 2
