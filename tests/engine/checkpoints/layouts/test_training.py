"""torch.distributed.checkpoint and DeepSpeed ZeRO folders."""

import pytest
import torch
from torch.distributed import checkpoint

from support.files import cut
from support.jobs import check, failure_of, faults, opened
from weighbridge.engine.api.requests import Consolidate


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_distributed_checkpoint_has_its_shards_listed_and_checked(tmp_path):
    folder = tmp_path / "step"
    checkpoint.save(
        {name: torch.ones(99) for name in "abc"}, storage_writer=checkpoint.FileSystemWriter(folder, thread_count=3)
    )
    assert ([part.name for part in opened(folder).shards], faults(folder)) == (
        [f"__0_{n}.distcp" for n in range(3)],
        [],
    )
    assert "dcp_to_torch_save" in failure_of(Consolidate(str(folder), str(tmp_path / "out"))).remedy
    (folder / "__0_2.distcp").unlink()
    cut(folder / "__0_1.distcp", 7)
    assert faults(folder / "__0_0.distcp") == [("file-truncated", "__0_1.distcp"), ("part-missing", "__0_2.distcp")]


def test_zero_ranks_are_listed_in_numeric_order_and_a_gap_is_named(tmp_path):
    (step := tmp_path / "global_step14").mkdir()
    (tmp_path / "latest").write_text("global_step14\r\n")
    names = [
        *(f"bf16_zero_pp_rank_{rank}_mp_rank_00_optim_states.pt" for rank in range(11)),
        "mp_rank_00_model_states.pt",
    ]
    for name in names:
        torch.save({"flat": torch.ones(3), "config": range(3)}, step / name)
    (note,) = check(tmp_path).findings
    assert ([part.name for part in opened(tmp_path).shards], "zero_to_fp32" in note.remedy) == (names, True)
    (step / names[4]).unlink()
    assert faults(step) == [("part-missing", names[4])]
