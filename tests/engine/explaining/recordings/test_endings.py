import time

import pytest

from support.streams import WrittenStream, codes_of, explained, findings_of

WEIGHT = "model.layers.3.mlp.up_proj.weight"


def test_a_killed_run_says_so_with_its_last_state(tmp_path):
    WrittenStream(tmp_path).steps(7).interlude("saving", path="/out/checkpoint-7").begin("backward", (4, 300))
    result, _ = explained(tmp_path)
    assert (result.run.status, result.verdict) == ("killed", "The run was killed at step 8, in the backward pass.")
    (finding,) = result.findings
    assert all(fact in finding.message for fact in ("step was 7", "4 × 300", "8.00 GiB of 24.0", "/out/checkpoint-7"))


@pytest.mark.parametrize(
    ("header", "status"),
    [
        ({"is_alive": True}, "running"),
        ({"is_alive": True, "time": 1e9}, "killed"),  # The pid now belongs to a younger process.
        ({"host": "elsewhere"}, "running"),
        ({"host": "elsewhere", "time": time.time() - 7200}, "killed"),
    ],
)
def test_a_run_without_an_end_is_running_or_killed(tmp_path, header, status):
    WrittenStream(tmp_path, **header).steps(3)
    result, _ = explained(tmp_path)
    assert (result.run.status, len(result.findings)) == (status, status == "killed")


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("failed", ("error", "run-failed")),
        ("interrupted", ("warning", "run-killed")),
        ("recorder-fault", ("warning", "recording-incomplete")),
    ],
)
def test_each_way_to_end_has_one_finding(tmp_path, reason, expected):
    WrittenStream(tmp_path).steps(3).ends(reason)
    assert codes_of(tmp_path) == [expected]


def test_an_exception_is_named_with_its_line(tmp_path):
    WrittenStream(tmp_path).steps(3).fails("KeyError").ends("failed")
    (finding,) = findings_of(tmp_path)
    assert "KeyError at step 4" in finding.message and "train.py:40" in finding.message


@pytest.mark.parametrize(
    ("cause", "code"),
    [
        (lambda rank: rank.runs_out(batch=(4, 4000)).ends("failed"), "oom-long-batch"),
        (lambda rank: rank.fails("KeyError").ends("failed"), "run-failed"),
        (lambda rank: rank, "run-killed"),
    ],
)
def test_only_the_rank_that_failed_first_is_reported(tmp_path, cause, code):
    ranks = [WrittenStream(tmp_path, rank, world_size=4).steps(5) for rank in range(4)]
    ranks[0].fails("DistBackendError", time=ranks[0].time).ends("failed")
    ranks[1].fails("RuntimeError", "backward").ends("failed")
    cause(ranks[2])
    ranks[3].ends("interrupted")
    result, _ = explained(tmp_path)
    assert [(each.code, each.file) for each in result.findings] == [(code, ranks[2].path.name)]
    assert (result.verdict[:6], result.run.rank, [each.index for each in result.devices]) == ("Rank 2", 2, [0, 1, 2, 3])
    assert explained(tmp_path, rank=1)[0].run.rank == 1


def diverges(stream, origin="gradient"):
    stream.steps(gradient_norm="nan").write("not_finite", step=stream.step, origin=origin, parameter=WEIGHT)
    return stream.steps(2, loss="nan", gradient_norm="nan")


def test_nan_is_traced_to_its_step_its_parameter_and_the_last_healthy_checkpoint(tmp_path):
    stream = WrittenStream(tmp_path)
    for step in (5, 10):
        (checkpoint := tmp_path / f"checkpoint-{step}").mkdir()
        stream.steps(5).interlude("saving", path=str(checkpoint))
    diverges(stream).interlude("saving", path=str(tmp_path)).ends()
    result, (batch,) = explained(tmp_path)
    (finding,) = result.findings
    assert (finding.severity, finding.code, finding.tensor) == ("error", "run-not-finite", WEIGHT)
    assert f"step 11, in the gradient of {WEIGHT}" in finding.message and str(checkpoint) in finding.remedy
    assert batch.loss[-3:] == (2.5, None, None)
    checkpoint.rmdir()
    assert "checkpoint-5" in findings_of(tmp_path)[0].remedy


def test_a_checkpoint_that_was_overwritten_after_the_nan_is_not_called_healthy(tmp_path):
    (latest := tmp_path / "latest.pt").touch()
    stream = WrittenStream(tmp_path).steps(5).interlude("saving", path=str(latest))
    diverges(stream).interlude("saving", path=str(latest)).ends()
    (finding,) = findings_of(tmp_path)
    assert "No healthy checkpoint is left" in finding.message and "resume" not in finding.remedy


def test_nan_is_blamed_on_the_rank_whose_loss_had_it(tmp_path):
    for rank, origin in enumerate(("gradient", "loss")):
        diverges(WrittenStream(tmp_path, rank, world_size=2).steps(3), origin).ends()
    assert explained(tmp_path)[0].verdict == "NaN or Inf first appeared at step 4 on rank 1, in the loss."


def test_a_script_that_raises_on_nan_has_one_cause(tmp_path):
    WrittenStream(tmp_path).steps(3).steps(loss="nan").fails("ValueError").ends("failed")
    assert codes_of(tmp_path) == [("error", "run-not-finite")]


def test_a_nan_loss_that_left_the_weights_alone_is_a_warning(tmp_path):
    WrittenStream(tmp_path).steps(3).steps(loss="nan", gradient_norm=0.0).steps(3).ends()
    assert codes_of(tmp_path) == [("warning", "run-not-finite")]


def test_steps_that_gradscaler_skips_are_normal_unless_they_never_stop(tmp_path):
    skipped = {"gradient_norm": "inf", "is_skipped": True}
    stream = WrittenStream(tmp_path, is_alive=True).steps(12, **skipped).steps(20).steps(2, **skipped)
    assert findings_of(tmp_path) == ()
    stream.steps(50, **skipped)
    (finding,) = findings_of(tmp_path)
    assert finding.severity == "error" and "step 33" in finding.message
