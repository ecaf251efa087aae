"""Every kind of job is cancelled, has its worker killed, and has the window closed on it, at seeded moments.

A moment is a count of the job's own events. Starting a worker takes seconds, so in one round each job is interrupted in
only one of the three ways. With INTERRUPTION_ROUNDS=6, each job is interrupted twice in each way.
"""

import hashlib
import os
import random
import shutil
from contextlib import suppress

import psutil
import pytest

from support.adapters import AdapterFactory
from support.jobs import faults
from support.models import with_tokenizer
from weighbridge.app.window.engine_client import JobHandle
from weighbridge.engine.api import requests as r
from weighbridge.engine.api.events import Done, Ending, Failed, Status

ROUNDS = int(os.environ.get("INTERRUPTION_ROUNDS", "1"))
WAYS = ("cancel", "kill", "close")
JOBS = {
    "sample": lambda at, out: r.WriteSample(out),
    "inspect": lambda at, out: r.Inspect(f"{at}/model"),
    "check": lambda at, out: r.Check(f"{at}/model"),
    "check-adapter": lambda at, out: r.Check(f"{at}/adapter-sound", base=f"{at}/model"),
    "describe": lambda at, out: r.DescribeTensor(f"{at}/model", "lm_head.weight"),
    "survey": lambda at, out: r.SurveyLayers(f"{at}/model"),
    "diff": lambda at, out: r.Diff(f"{at}/model", f"{at}/model"),
    "consolidate": lambda at, out: r.Consolidate(f"{at}/model", out, 10**7, against_config=False),
    "repair": lambda at, out: r.Repair(f"{at}/adapter-broken", out, zero_non_finite=True),
    "merge": lambda at, out: r.Merge(f"{at}/adapter-sound", out, f"{at}/model"),
    "load": lambda at, out: r.Load(f"{at}/model", "cpu"),
    "sweep": lambda at, out: r.Sweep(256, f"{at}/model", dtype="float32", device="cpu"),
    "fit": lambda at, out: r.Fit(f"{at}/tiny", 64, budget_bytes=1 << 30, curve=True),
    "measure": lambda at, out: r.Measure(f"{at}/tiny", 64, device="cpu"),
    "score": lambda at, out: r.Score(f"{at}/tiny", __file__, max_tokens=512, device="cpu"),
}


@pytest.fixture(scope="module")
def inputs(sample, tmp_path_factory):
    folder = shutil.copytree(sample, tmp_path_factory.mktemp("inputs") / "all")
    shutil.copytree(with_tokenizer(AdapterFactory(tmp_path_factory).base("llama", vocab_size=260)), folder / "tiny")
    return folder


def digests(folder):
    return {path: hashlib.sha1(path.read_bytes()).digest() for path in folder.rglob("*") if path.is_file()}


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def interrupt(window, request, way, moment, wait, monkeypatch):
    """Interrupt a job. Return the engine's processes at that moment, and False if the job finished first."""
    job, events, processes, deliver = window.engine.submit(request), [], [], JobHandle.deliver

    def deliver_and_count(handle, event):
        deliver(handle, event)
        if handle is job and event != Status("Starting the engine"):
            events.append(event)
            if not processes and (len(events) == moment or isinstance(event, Ending)):
                worker = psutil.Process(window.engine.worker_pid)
                processes.extend((worker, *worker.children(recursive=True)))
                {"cancel": job.cancel, "kill": worker.kill, "close": window.close}[way]()

    with monkeypatch.context() as patch:
        patch.setattr(JobHandle, "deliver", deliver_and_count)
        wait(lambda: processes and (way == "close" or isinstance(events[-1], Ending)))
    assert not isinstance(events[-1], Failed) or events[-1].finding.code == "worker-died"
    if way == "kill":  # Wait for the replacement, so that the next job does not fail in this one's place.
        wait(lambda: window.engine.worker_pid != processes[0].pid)
    return processes, not isinstance(events[-1], Done)


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("way", WAYS)
def test_nothing_hangs_lingers_or_is_left_half_written(way, seed, inputs, new_window, tmp_path, wait, monkeypatch):
    before, window, processes, cut_short = digests(inputs), new_window(), [], []
    for kind in list(JOBS)[(WAYS.index(way) + seed) % 3 :: 3]:
        window = window if window.isVisible() else new_window()
        moment = random.Random(f"{kind} {way} {seed}").randint(1, 5)
        request = JOBS[kind](inputs, f"{tmp_path}/out/{kind}")
        running, was_running = interrupt(window, request, way, moment, wait, monkeypatch)
        processes += running
        cut_short.append(was_running)
    window.close()

    wait(lambda: not any(map(is_running, processes)))
    wait(lambda: not list(tmp_path.rglob(".weighbridge-*")))
    for folder in {path.parent for path in tmp_path.glob("out/**/*.safetensors") if "broken" not in path.parent.name}:
        assert faults(folder) == []
    assert digests(inputs) == before and any(cut_short)
    print(f"{sum(cut_short)} of {len(cut_short)} jobs were cut short")
