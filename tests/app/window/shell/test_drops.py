"""Whatever is dropped on the window reaches the panel that reads it."""

import json
import pickle

import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QDragLeaveEvent
from PySide6.QtWidgets import QApplication

from support.drops import drag, drop
from support.files import SAVED_STEP, SAVED_SWEEP
from support.jobs import result_of
from support.written_runs import write_run
from weighbridge.app.client.engine_choice import EngineChoice
from weighbridge.engine.api.events import Done
from weighbridge.engine.api.requests import Explain, Inspect, ReadTrainingConfig, RecognisePath

OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."


@pytest.fixture
def dropped(window, held_jobs):
    """A function that drops items, answers the engine's quick jobs for real, and returns the requests that follow."""

    def drop_and_answer(*items):
        held_jobs.clear()
        assert drop(window, *items) == Qt.DropAction.CopyAction  # A move would delete the user's original.
        for request, job in held_jobs:  # The list grows as its jobs are answered.
            if isinstance(request, RecognisePath | Inspect):
                job.deliver(Done(result_of(request)))
        return [request for request, _ in held_jobs]

    return drop_and_answer


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def test_each_kind_of_item_reaches_its_panel(window, dropped, sample, tmp_path):
    run = write_run(tmp_path / "my run #1", 2)
    log = write(tmp_path / "slurm-7.out", OUT_OF_MEMORY)
    snapshot = write(tmp_path / "memory.pickle", pickle.dumps({"segments": [], "device_traces": [[]]}))
    as_yaml = write(tmp_path / "sft.yaml", "base_model: org/model")
    as_json = write(tmp_path / "sft.json", json.dumps({"model_name_or_path": "org/model"}))
    recording = next(run.glob("*.jsonl"))
    for item, panel, request in [
        (run, window.monitor, Explain(str(run), quick=True)),
        (as_yaml, window.fit, ReadTrainingConfig(str(as_yaml))),
        (log, window.monitor, Explain(str(log), quick=True)),
        (sample / "model/config.json", window.model, Inspect(str(sample / "model/config.json"))),
        (snapshot, window.monitor, Explain(str(snapshot), quick=True)),
        (as_json, window.fit, ReadTrainingConfig(str(as_json))),
        (recording, window.monitor, Explain(str(recording), quick=True)),
        (f"{sample}/adapter-sound\n", window.adapter, Inspect(str(sample / "adapter-sound"))),
    ]:
        assert request in dropped(item)
        assert window.tabs.current is panel, item
    [request] = [each for each in dropped(OUT_OF_MEMORY) if isinstance(each, Explain)]
    assert (window.tabs.current, request.text) == (window.monitor, OUT_OF_MEMORY)
    for item, panel in ((SAVED_SWEEP, window.kernels), (SAVED_STEP, window.fit)):
        dropped(item)
        assert window.tabs.current is panel and panel.sections()
    assert not window.notice.isVisible()


def test_a_dataset_is_for_the_adapter_in_front_and_otherwise_for_the_plan(window, dropped, sample, tmp_path):
    dropped(train := write(tmp_path / "train.jsonl", '{"text": "a"}\n'))
    assert (window.tabs.current, window.fit.form["data"].text()) == (window.fit, str(train))
    dropped(held_out := write(tmp_path / "held-out.txt", "Some prose."), sample / "adapter-sound")
    assert window.adapter.score.isVisible() and window.adapter.score.text.text() == str(held_out)
    assert window.fit.form["data"].text() == str(train)


def test_only_a_field_for_a_path_keeps_what_is_dropped_on_it(window, held_jobs, tmp_path):
    window.tabs.setCurrentWidget(window.diff)
    QApplication.processEvents()
    drop(window, tmp_path, onto=window.diff.b)
    assert window.diff.b.text() == str(tmp_path) and RecognisePath(str(tmp_path)) not in dict(held_jobs)
    drop(window, tmp_path, onto=window.open_bar.address)
    assert (window.open_bar.address.text(), held_jobs[-1][0]) == ("", RecognisePath(str(tmp_path)))


def test_a_drag_says_what_its_drop_would_do_and_a_refusal_says_why(window, dropped, tmp_path):
    highlight = window.drops.highlight
    for item, title in ((tmp_path, "Drop to open"), ("Killed", "Drop to explain"), ("Hello there", "This cannot")):
        drag(window, item)
        assert highlight.isVisible() and highlight.title.text().startswith(title)
    QApplication.sendEvent(window.windowHandle(), QDragLeaveEvent())
    assert not highlight.isVisible()
    for text, reason in (
        ("Hello there", "not a file"),
        ("https://huggingface.co/datasets/a/b", "a dataset on the Hub"),
    ):
        assert dropped(text) == [] and reason in window.notice.finding.message
    window.engine.choice = EngineChoice(host="gpu-box")
    assert dropped(tmp_path) == [] and "the engine reads files on gpu-box" in window.notice.finding.message
    dropped(SAVED_SWEEP)
    assert window.tabs.current is window.kernels and not highlight.isVisible()
