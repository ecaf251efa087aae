import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest

from support.files import write_sparse
from support.hub_server import serve
from weighbridge.app.client.spawning import Launch
from weighbridge.app.client.supervisor import Supervisor
from weighbridge.engine.api import events, protocol
from weighbridge.engine.api.protocol import NO_JOB
from weighbridge.engine.api.requests import Check, Fit, Inspect


@pytest.fixture
def supervisor():
    made = Supervisor()
    yield made
    made.close()


@pytest.fixture
def endless(tmp_path):
    """A request for a scan that would take minutes."""
    return Check(str(write_sparse(tmp_path / "huge.safetensors", 1 << 40)))


def until(supervisor, job, kind, where=lambda _: True):
    """Poll until the job has sent an event of this kind, and return all the events so far."""
    seen, deadline = [], time.monotonic() + 60
    while not any(owner == job and isinstance(event, kind) and where(event) for owner, event in seen):
        assert time.monotonic() < deadline, seen[-5:]
        seen += supervisor.poll(0.02)
    return seen


def ending(supervisor, job):
    return next(
        e for owner, e in until(supervisor, job, events.Ending) if owner == job and isinstance(e, events.Ending)
    )


def until_scanning(supervisor, job):
    return until(supervisor, job, events.BytesDone, lambda event: 0 < event.shard_bytes < 1 << 39)


def test_a_cancelled_job_stops_by_itself_and_the_worker_lives(supervisor, endless):
    job = supervisor.submit(endless)
    until_scanning(supervisor, job)
    pid = supervisor.worker_pid
    supervisor.cancel(job)
    assert (ending(supervisor, job), supervisor.worker_pid) == (events.Cancelled(), pid)


def test_a_job_that_ignores_cancel_has_its_worker_killed(supervisor, endless, sample):
    job, waiting = supervisor.submit(endless), supervisor.submit(Inspect(str(sample / "model")))
    until_scanning(supervisor, job)
    stuck = psutil.Process(supervisor.worker_pid)
    stuck.suspend()  # The worker now responds to neither Cancel nor SIGTERM.
    supervisor.cancel(job)
    assert ending(supervisor, job) == events.Cancelled()
    assert ending(supervisor, waiting).result.tensor_count == 75
    assert not stuck.is_running()


def test_a_waiting_job_is_cancelled_without_waiting(supervisor, endless):
    supervisor.submit(endless)
    waiting = supervisor.submit(endless)
    supervisor.cancel(waiting)
    assert ending(supervisor, waiting) == events.Cancelled()


@pytest.mark.parametrize(("how", "words"), [(signal.SIGKILL, "memory ran out"), (signal.SIGSEGV, "Segmentation fault")])
def test_a_dead_worker_fails_only_the_running_job(how, words, supervisor, endless, sample):
    job, waiting = supervisor.submit(endless), supervisor.submit(Inspect(str(sample / "model")))
    until_scanning(supervisor, job)
    os.kill(supervisor.worker_pid, how)
    finding = ending(supervisor, job).finding
    assert (finding.code, words in finding.message) == ("worker-died", True)
    assert ending(supervisor, waiting).result.tensor_count == 75


def test_a_background_job_is_paused_for_another_and_then_resumes(supervisor, endless, sample):
    scan = supervisor.submit(endless, background=True)
    until_scanning(supervisor, scan)
    assert ending(supervisor, supervisor.submit(Inspect(str(sample / "model")))).result.tensor_count == 75
    assert not any(isinstance(event, events.ShardsPlanned) for _, event in until_scanning(supervisor, scan))


def test_memory_samples_keep_coming_during_a_job(supervisor, endless):
    until_scanning(supervisor, supervisor.submit(endless))
    for _ in range(3):
        sample = next(
            e for _, e in until(supervisor, NO_JOB, events.MemorySample) if isinstance(e, events.MemorySample)
        )
        assert sample.devices[-1].label == "RAM"


@pytest.mark.parametrize(
    ("script", "words"),
    [("import sys; sys.exit('no numpy here')", "no numpy here"), ("print('{\"protocol\":99}'); input()", "version 1")],
)
def test_a_worker_that_cannot_start_says_why_and_is_not_started_over_and_over(script, words):
    supervisor = Supervisor(Launch((sys.executable, "-u", "-c", script)))
    assert words in ending(supervisor, supervisor.submit(Inspect("x"))).finding.message
    assert supervisor.worker_pid is None


def test_a_worker_that_sends_a_field_of_the_wrong_type_is_stopped():
    event = protocol.event_line(1, events.Status(text=7)).decode()
    script = f"print({json.dumps({'protocol': protocol.VERSION})!r}); print({event!r}); import sys; sys.stdin.read()"
    with closing(Supervisor(Launch((sys.executable, "-u", "-c", script)))) as supervisor:
        assert "invalid message" in ending(supervisor, supervisor.submit(Inspect("x"))).finding.message


@pytest.mark.slow
def test_planning_with_lora_starts_no_compiler_processes(sample, monkeypatch):
    monkeypatch.delenv("TORCH_WARM_POOL")
    with closing(Supervisor()) as supervisor:
        job = supervisor.submit(Fit(str(sample / "model"), 16, lora_rank=4, device="cpu", quick=True))
        assert isinstance(ending(supervisor, job), events.Done)
        children = psutil.Process(supervisor.worker_pid).children(recursive=True)
        assert not [child for child in children if "compile_worker" in " ".join(child.cmdline())]


def test_the_worker_does_not_outlive_a_front_end_that_is_killed(endless):
    front = subprocess.Popen([sys.executable, "-m", "weighbridge.app", "check", endless.path])
    while not (workers := psutil.Process(front.pid).children()):
        time.sleep(0.05)
    front.kill()
    front.wait()
    deadline = time.monotonic() + 20
    while workers[0].is_running() and workers[0].status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_download_reports_each_shard_and_can_be_cancelled_while_stalled(supervisor, sample, tmp_path, monkeypatch):
    with serve(sample / "model") as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        hub.stall = True
        job = supervisor.submit(Check("org/tiny", against_config=False))
        until(supervisor, job, events.ShardStarted, lambda event: event.file.endswith(".safetensors"))
        supervisor.cancel(job)
        assert ending(supervisor, job) == events.Cancelled()

        hub.stall = False
        seen = [
            event
            for _, event in until(supervisor, supervisor.submit(Check("org/tiny", against_config=False)), events.Ending)
        ]
    plan = next(event for event in seen if isinstance(event, events.ShardsPlanned))
    sizes = {path.name: path.stat().st_size for path in (sample / "model").glob("*.safetensors")}
    assert (plan.activity, {part.file: part.size_bytes for part in plan.shards}) == ("Downloading", sizes)
    assert seen[-1].result.tensor_count == 75


def test_a_brief_background_job_does_not_wait_for_a_long_one(supervisor, endless, sample):
    until_scanning(supervisor, supervisor.submit(endless, background=True))
    brief = supervisor.submit(Inspect(str(sample / "model")), background=True, is_brief=True)
    assert ending(supervisor, brief).result.tensor_count == 75
