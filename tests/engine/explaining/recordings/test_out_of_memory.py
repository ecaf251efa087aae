import json
import random

import pytest

from support.jobs import result_of
from support.streams import GIB, MIB, WrittenStream, codes_of, explained, findings_of
from weighbridge.engine.api.requests import Fit

CUDA = (
    "CUDA out of memory. Tried to allocate 1.00 GiB. GPU 0 has a total capacity of 24.00 GiB of which 100.00 MiB is "
    "free. {}Including non-PyTorch memory, this process has {} GiB memory in use. Of the allocated memory {} GiB is "
    "allocated by PyTorch, and {} GiB is reserved by PyTorch but unallocated."
)
FULL, FRAGMENTED = CUDA.format("", "23.90", "23.30", "0.10"), CUDA.format("", "23.90", "17.40", "6.00")
SHARED = CUDA.format("Process 77 has 12.00 GiB memory in use. ", "11.90", "11.30", "0.10")
MPS = (
    "MPS backend out of memory (MPS allocated: 17.00 GiB, other allocations: 1.00 GiB, max allowed: 18.13 GiB). "
    "Tried to allocate 512.00 MiB on private pool."
)
LLAMA = {"model_type": "llama", "_name_or_path": "org/model", "num_hidden_layers": 2, "vocab_size": 128_256}
LLAMA |= {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "max_position_embeddings": 8192}


def varied(stream, count, leak_bytes=0):
    lengths = random.Random(0)
    for step in range(count):
        stream.steps(length=lengths.randrange(200, 600), resting_bytes=8 * GIB + step * leak_bytes)
    return stream


@pytest.mark.parametrize(
    ("write", "code"),
    [
        (lambda run: varied(run, 40).runs_out(batch=(4, 4000), message=FULL), "oom-long-batch"),
        (lambda run: varied(run, 40).runs_out(batch=(4, 4000), message=FRAGMENTED), "oom-long-batch"),
        (lambda run: varied(run, 40).runs_out(batch=(4, 4000), message=MPS), "oom-long-batch"),
        (lambda run: varied(run, 40, 20 * MIB).runs_out(batch=(4, 4000)), "oom-long-batch memory-growing"),
        (lambda run: varied(run, 40, 300 * MIB).runs_out(batch=(4, 610), message=FULL), "oom-leak"),
        (lambda run: varied(run.steps(200), 40, 300 * MIB).runs_out(), "oom-leak"),
        (lambda run: varied(run, 4, 4 * GIB).runs_out(), "oom-leak"),
        (lambda run: varied(run.steps().interlude("evaluation"), 40, 300 * MIB).runs_out("evaluation"), "oom-leak"),
        (lambda run: varied(run, 40).runs_out("evaluation", (32, 512), FULL), "oom-in-evaluation"),
        (lambda run: run.runs_out("evaluation"), "oom-in-evaluation"),
        (lambda run: varied(run, 40).runs_out(message=FRAGMENTED), "oom-fragmentation"),
        (lambda run: varied(run, 40).runs_out(message=SHARED), "oom-other-process"),
        (lambda run: run.runs_out(message=SHARED), "oom-other-process"),
        (lambda run: run.steps(3).runs_out("evaluation", message=SHARED), "oom-other-process"),
        (lambda run: run.runs_out("setup", None, FULL), "oom-never-fitted"),
        (lambda run: run.runs_out("optimizer", message=MPS), "oom-never-fitted"),
        (lambda run: run.steps().runs_out(batch=(4, 640), message=FULL), "oom-never-fitted"),
        (lambda run: run.steps(40).runs_out(message=FULL), "oom-unexplained"),
        (lambda run: run.steps().runs_out("saving"), "oom-unexplained"),
    ],
)
def test_the_causes_are_told_apart(tmp_path, write, code):
    write(WrittenStream(tmp_path)).ends("failed")
    assert [finding.code for finding in findings_of(tmp_path)] == code.split()


def test_the_finding_has_the_step_the_phase_the_batches_and_the_holders(tmp_path):
    WrittenStream(tmp_path).steps(6).steps(length=640).runs_out("backward", (4, 2048)).ends("failed")
    result, _ = explained(tmp_path)
    assert result.verdict.startswith("The run ran out of memory at step 8, in the backward pass")
    for fact in ("4 × 2,048", "was 4 × 512", "largest 4 × 640", "optimizer 4.00 GiB", "train.py:40"):
        assert fact in result.findings[0].message
    assert [(mark.step, mark.finding) for mark in result.run.marks] == [(8, 0)]


def test_an_error_that_the_script_survived_is_a_warning(tmp_path):
    WrittenStream(tmp_path).steps(5).runs_out(batch=(4, 4000)).steps(5).ends()
    assert codes_of(tmp_path) == [("warning", "oom-long-batch")]


def test_a_kill_near_the_limit_is_put_down_to_memory(tmp_path):
    stream = WrittenStream(tmp_path, kind="cpu").steps(5).begin("forward", (4, 4000))
    assert codes_of(tmp_path) == [("error", "run-killed")]
    stream.write("sample", time=stream.time, process_bytes=23 * GIB, limit_bytes=24 * GIB)
    (finding,) = findings_of(tmp_path)
    assert (
        finding.code == "oom-long-batch" and "killed" in finding.message and "23.0 GiB of the 24.0" in finding.message
    )


def test_a_peak_long_before_a_kill_is_not_its_cause(tmp_path):
    stream = WrittenStream(tmp_path, kind="cpu")
    stream.write("sample", time=stream.time, process_bytes=23 * GIB, limit_bytes=24 * GIB).steps(20)
    assert codes_of(tmp_path) == [("error", "run-killed")]


def test_the_hosts_memory_is_not_confused_with_the_gpus(tmp_path):
    message = "DefaultCPUAllocator: can't allocate memory: you tried to allocate 1048576 bytes."
    WrittenStream(tmp_path).steps(5).runs_out(batch=(4, 4000), message=message).ends("failed")
    assert "the host's RAM was full" in explained(tmp_path)[0].verdict


@pytest.mark.parametrize(
    "resting_gib",
    [
        lambda step: 12 - 8 / step,
        lambda step: min(4 + step, 12),
        lambda step: 8 + 4 * (step > 50),
        lambda step: 8 + step % 7,
        lambda step: 8 + step / 10_000,
    ],
    ids=["settling", "warm-up", "one jump", "sawtooth", "slight"],
)
def test_memory_that_does_not_keep_growing_is_no_leak(tmp_path, resting_gib):
    stream = WrittenStream(tmp_path)
    for step in range(1, 101):
        stream.steps(resting_bytes=int(resting_gib(step) * GIB))
    stream.ends()
    assert findings_of(tmp_path) == ()


def test_ever_longer_batches_are_no_leak(tmp_path):
    stream = WrittenStream(tmp_path)
    for step in range(1, 101):
        stream.steps(length=16 * step, resting_bytes=8 * GIB + 50 * MIB * step)
    stream.ends()
    assert findings_of(tmp_path) == ()


def test_a_leak_is_reported_before_it_ends_the_run(tmp_path):
    stream = WrittenStream(tmp_path, is_alive=True)
    for step in range(1, 41):
        stream.steps(resting_bytes=8 * GIB + 128 * MIB * step)
    (finding,) = findings_of(tmp_path)
    assert (finding.severity, finding.code) == ("warning", "memory-growing")
    assert "128 MiB a step" in finding.message and "by step 112" in finding.message  # 10 GiB + 112 × 128 MiB = 24 GiB


def test_the_planner_finds_a_change_that_fit_confirms(tmp_path):
    stream = WrittenStream(tmp_path / "run").settings(LLAMA, dtype="bfloat16", platform="linux", unknown_option=1)
    stream.steps(3).runs_out(batch=(4, 8192), message=FULL).ends("failed")
    result, _ = explained(tmp_path / "run", quick=False)
    assert [finding.code for finding in result.findings] == ["oom-long-batch", "would-fit"]
    assert "Tile the model with patch." in result.findings[1].remedy
    assert result.run.changes_that_fit["tiled"] is True
    settings = result.run.fit_settings
    assert [settings[name] for name in ("path", "batch", "tokens", "card")] == ["org/model", 4, 8192, "RTX 4090"]
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    plan = result_of(Fit(**settings | {"path": str(tmp_path / "config.json"), "quick": True}))
    assert (plan.stock.fits, plan.tiled.fits) == (False, True)


def test_a_model_that_cannot_be_planned_keeps_its_diagnosis(tmp_path):
    WrittenStream(tmp_path).settings({"model_type": "home-made"}).runs_out().ends("failed")
    assert codes_of(tmp_path, quick=False) == [("error", "oom-never-fitted"), ("note", "not-modelled")]


def test_a_heap_that_varied_batches_grow_in_jumps_is_no_leak(tmp_path):
    stream, lengths = WrittenStream(tmp_path, kind="cpu", is_alive=True), random.Random(0)
    for step in range(100):
        stream.steps(length=lengths.randrange(200, 600), resting_bytes=8 * GIB + step // 5 * 500 * MIB)
    assert findings_of(tmp_path) == ()
    stream.runs_out()
    assert codes_of(tmp_path) == [("error", "oom-fragmentation")]


@pytest.mark.parametrize(("kept_bytes", "code"), [(0, "oom-fragmentation"), (100 * MIB, "oom-leak")])
def test_mallocs_count_tells_a_leak_that_comes_in_jumps_from_fragmentation(tmp_path, kept_bytes, code):
    run = WrittenStream(tmp_path, kind="cpu")
    for step in range(60):
        resting_bytes, malloc_bytes = 8 * GIB + step // 5 * 500 * MIB, GIB + step * kept_bytes
        run.steps(length=500 + step % 11, resting_bytes=resting_bytes, malloc_bytes=malloc_bytes)
    run.runs_out(batch=(4, 505)).ends("failed")
    assert codes_of(tmp_path) == [("error", code)]
