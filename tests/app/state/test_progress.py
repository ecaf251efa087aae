from weighbridge.app.state.progress import JobProgress
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import BytesDone, Done, Failed, ShardFinished, ShardsPlanned, ShardStarted, Status
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.checkpoints import ShardInfo
from weighbridge.engine.api.results.machine import LoadedWeightsInfo

MIB = 1 << 20
SHARDS = (ShardInfo("a.bin", 100 * MIB), ShardInfo("ba.bin", 300 * MIB))


def progress_after(*timed_events):
    """Return the progress of a scan that begins at second 0, after these pairs of a time and an event."""
    now = 0
    progress = JobProgress("Checking", clock=lambda: now)
    for seconds, event in ((0, ShardsPlanned("Scanning", SHARDS)), *timed_events):
        now = seconds
        progress.add_event(event)
    return progress


def test_the_rate_and_the_time_left_follow_the_bytes():
    progress = progress_after((0, ShardStarted(0, 2, "a.bin")), (4, BytesDone(0, 20 * MIB, 20 * MIB)))
    assert progress.heading == "Scanning: shard 1 of 2"
    assert progress.detail == "20.0 MiB of 400 MiB · 5.00 MiB/s · 1 min 16 s left"
    assert (progress.fraction, progress.shard_fractions) == (0.05, [0.2, 0])


def test_the_rate_ignores_a_slow_start():
    progress = progress_after((60, BytesDone(0, MIB, MIB)), (62, BytesDone(0, 81 * MIB, 81 * MIB)))
    assert "40.0 MiB/s" in progress.detail


def test_work_after_the_last_shard_has_the_jobs_own_heading_and_no_fraction():
    events = [(1, ShardStarted(1, 2, "ba.bin")), (1, ShardFinished(0, True)), (2, ShardFinished(1, True))]
    progress = progress_after(*events, (2, Status("Asking transformers")))
    assert (progress.heading, progress.detail, progress.fraction) == ("Checking", "Asking transformers", None)


def test_a_finished_job_is_summed_up():
    progress = progress_after((3, Done(LoadedWeightsInfo())))
    assert (progress.heading, progress.detail, progress.fraction) == ("Scanned 2 shards", "400 MiB in 3 s", 1)


def test_a_failure_marks_only_the_shard_that_it_names():
    failure = Finding("error", Code.CANNOT_OPEN, "C:\\models\\ba.bin", "The file cannot be read.", "Try again.")
    assert progress_after((1, Failed(failure))).shard_outcomes == {1: False}


def test_a_broken_shard_that_the_pass_left_out_is_added():
    progress = progress_after((1, ShardFinished(0, True)))
    progress.mark_broken([SHARDS[0], missing := ShardInfo("c.bin", 0)])
    assert (progress.shards, progress.shard_outcomes) == ((*SHARDS, missing), {0: False, 2: False})
