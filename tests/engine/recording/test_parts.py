"""The parts of the recorder that no run on a CPU reaches."""

import copy
from types import SimpleNamespace

import pytest
import torch

from support.recorder import python, streams
from weighbridge.engine.recording import failures, process_memory, tensors
from weighbridge.engine.recording.cuda_peaks import SharedPeaks
from weighbridge.engine.recording.settings import optimizer_name
from weighbridge.engine.recording.stream import Stream


class Allocator:
    """Counts as CUDA's does, behind the bindings that `torch._C` has."""

    def __init__(self):
        self.counts = {"current": 0, "peak": 0}
        self._cuda_memoryStats = lambda _index: {"num_ooms": 0, "allocated_bytes": {"all": copy.copy(self.counts)}}
        self._cuda_resetPeakMemoryStats = lambda _index: self.counts.update(peak=self.counts["current"])

    def spike(self, size):
        self.counts["peak"] = max(self.counts["peak"], size)


def test_the_script_reads_its_own_cuda_peak_although_the_recorder_resets_it():
    def peak(statistics):
        return statistics["allocated_bytes"]["all"]["peak"]

    shared = SharedPeaks(allocator := Allocator())
    for size in (900, 300):
        allocator.spike(size)
        assert peak(shared.read_and_reset(0)) == size
        assert peak(allocator._cuda_memoryStats(0)) == 900
    allocator.spike(500)
    allocator._cuda_resetPeakMemoryStats(0)
    allocator.spike(100)
    assert peak(allocator._cuda_memoryStats(0)) == 100
    assert peak(shared.read_and_reset(0)) == 500


def test_importing_the_recorder_does_not_import_torch(tmp_path):
    script = "import sys, weighbridge.engine.recording.format; print('torch' in sys.modules)"
    assert python("-c", script, cwd=tmp_path).stdout == "False\n"


def test_a_second_run_goes_beside_the_first_and_its_ranks_stay_together(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "0110":
        monkeypatch.setenv("RANK", rank)
        Stream(tmp_path / "run", is_reserved=False).close()
    for name in ("run", "run-2"):
        assert [each[0]["rank"] for each in streams(tmp_path / name)] == [0, 1]
    assert capsys.readouterr().err.count("run-2") == 1


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/memory.max": "4096", "job/step/memory.max": "max"}),
        ("5:cpu:/other\n4:memory:/job", {"memory/job/memory.limit_in_bytes": "4096"}),
        ("0::/outside/the/container", {"memory.max": "4096"}),
    ],
)
def test_the_limit_of_a_cgroup_or_its_ancestor_is_found(tmp_path, membership, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(process_memory.cgroup_limits(membership, tmp_path)) == [4096]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_large_finite_values_are_not_taken_for_inf(dtype, device):
    large = torch.full((4096,), 6e4, dtype=dtype, device=device)
    bad = large.clone().index_fill_(0, torch.tensor([7], device=device), float("nan"))
    for reduce in (tensors.norms, tensors.finiteness_probes):
        assert [each.isfinite().item() for each in reduce([large, bad])] == [True, False]


def test_sparse_gradients_are_measured_and_empty_shards_left_out():
    sparse, empty = torch.tensor([[0.0, 3.0], [4.0, 0.0]]).to_sparse(), torch.empty(0)
    assert list(tensors.PerParameter([(sparse, sparse), (empty, empty)], tensors.norms).values()) == [5]


def test_only_the_allocators_words_are_kept_of_a_wrapped_message():
    words = "MPS backend out of memory (MPS allocated: 9.00 GB). Tried to allocate 1.00 GB on private pool."
    error = RuntimeError(f"While encoding 'a secret': {words}\nThe batch was 'a secret'.")
    assert failures.out_of_memory_cause(error) is error and failures.out_of_memory_message(error) == words
    assert failures.out_of_memory_cause(ValueError("a story about running out of memory")) is None


@pytest.mark.slow
def test_optimizers_get_the_names_that_fit_takes():
    from weighbridge.engine.api.optimizers import OPTIMIZERS

    libraries = SimpleNamespace(torch=torch.optim, bitsandbytes=pytest.importorskip("bitsandbytes.optim"))
    for name, spec in OPTIMIZERS.items():
        if library := getattr(libraries, spec.library, None):
            options = {"fused": True} if name == "adamw-fused" else {}
            made = getattr(library, spec.class_name)([torch.nn.Parameter(torch.ones(2))], lr=0.1, **options)
            assert optimizer_name(made) == name
