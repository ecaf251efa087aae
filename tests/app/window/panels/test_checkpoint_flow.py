"""The steps that the Model, Adapter and Diff panels offer, and what they bring back after a restart."""

import shutil
from dataclasses import replace

import pytest
from PySide6.QtWidgets import QInputDialog

from support.files import cut, shard
from support.jobs import events_of
from support.panel_states import headers_of
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import DownloadFailed
from weighbridge.engine.api.events import Done, Failed
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Check, DescribeModel, DownloadAgain, Inspect, ScoreRun
from weighbridge.engine.api.results.checkpoints import DownloadedFiles
from weighbridge.engine.api.results.scoring import CheckpointScores, ModelScores, RunScores
from weighbridge.engine.util import hub_cache


@pytest.fixture
def finish(held_jobs):
    """A function that runs the latest held job of a kind in this process, and returns its request."""

    def run(kind):
        request, job = next(each for each in reversed(held_jobs) if isinstance(each[0], kind))
        for event in events_of(replace(request, against_config=False) if kind is Check else request):
            job.deliver(event)
        return request

    return run


@pytest.fixture
def show(window, finish):
    """A function that opens and checks a checkpoint in a panel."""

    def open_and_check(panel, path):
        panel.offer_checkpoint(*headers_of(path))
        window.tabs.setCurrentWidget(panel)
        finish(Check)

    return open_and_check


@pytest.fixture
def opened(window):
    """The paths that the panels have asked the window to open."""
    paths = []
    window.model.context.open_requested.disconnect()
    window.model.context.open_requested.connect(paths.append)
    return paths


def test_a_model_shows_its_config_beside_its_findings_and_leads_to_a_plan(window, model, show, finish, click):
    panel = window.model
    (model / "generation_config.json").write_text("{")
    show(panel, model)
    panel.content_tabs.setCurrentIndex(1)
    assert finish(DescribeModel) == panel.request()
    assert "generation_config.json" in panel.inside.pages["Config"].view.findings.toPlainText()
    assert panel.reveal_search() is panel.inside.pages["Config"].view.fields.search
    panel.content_tabs.setCurrentIndex(3)
    assert panel.reveal_search() is panel.browser.search and panel.browser.isVisible()

    (model / "generation_config.json").unlink()
    show(panel, model)
    click(panel.fit_button)
    assert window.tabs.current is window.fit and window.fit.form.model.text() == str(model)


def test_download_again_says_why_it_failed_and_checks_again_once_it_works(
    window, model, show, held_jobs, opened, click
):
    def download():
        click(panel.download_button)
        dialog = panel.findChildren(QInputDialog)[-1]
        dialog.setTextValue("org/tiny")
        dialog.accept()
        request, job = held_jobs[-1]
        assert request == DownloadAgain(str(model), (shard(2),), "org/tiny") and not panel.download_button.isVisible()
        return job

    panel = window.model
    cut(model / shard(2), 100)
    (record := hub_cache.download_record(model / shard(2))).parent.mkdir(parents=True)
    record.write_text(f"{'a' * 40}\n")
    show(panel, model)
    download().deliver(Failed(DownloadFailed("The Hub cannot be reached.").finding))
    assert "cannot be reached" in panel.verdict_bar.text() and opened == []
    download().deliver(Done(DownloadedFiles(())))
    assert opened == [str(model)]


def test_a_comparison_leads_the_panel_and_stays_while_its_best_checkpoint_is_opened(
    window, sample, tmp_path, show, held_jobs, opened, click
):
    panel = window.adapter
    paths = {step: shutil.copytree(sample / "adapter-sound", tmp_path / f"checkpoint-{step}") for step in (1, 2)}
    points = tuple(CheckpointScores(path.name, step, str(path), step, step, 3.0) for step, path in paths.items())
    show(panel, tmp_path)
    panel.use_text("held-out.txt")
    click(panel.score_button)
    request, job = held_jobs[-1]
    assert request == ScoreRun(str(sample / "model"), "held-out.txt", str(tmp_path))
    base = ModelScores(3, 3, 20, "")
    job.deliver(Done(RunScores("model", "run", "held-out.txt", 9, base, 2, points, points[0], "The first is best.")))
    assert "The first is best." in panel.verdict_bar.text() and len(panel.sections()) == 2
    click(panel.best_button)
    show(panel, *opened)
    assert panel.score.comparison_view.isVisible() and panel.next_steps().best == "merge"
    assert panel.state.selected_adapter().path == str(paths[1])

    show(panel, sample / "adapter-sound")
    assert "modules are healthy" in panel.verdict_bar.text() and len(panel.sections()) == 1


def test_a_merge_starts_in_float32_if_the_bases_dtype_would_round_the_update_away(window, sample, show, click):
    panel = window.adapter
    show(panel, sample / "adapter-sound")
    for findings, dtype in (((), None), ((Finding("warning", Code.MERGE_ROUNDED_AWAY, None, "", ""),), "float32")):
        panel.state.findings = findings
        click(panel.merge_button)
        assert panel.dialog.request().dtype == dtype
        panel.dialog.reject()


def test_a_restart_reads_only_the_headers_and_keeps_the_forms(window, sample, held_jobs, finish):
    model, adapter = str(sample / "model"), str(sample / "adapter-sound")
    saved = {
        window.model: {"path": model, "base": "org/base"},
        window.adapter: {"path": adapter, "base": model, "score": {"text": "a.txt", "encoding": "cp866"}},
    }
    for panel, state in saved.items():
        panel.restore_state(state)
        finish(Inspect)
        assert panel.saved_state() == state
        assert "has not been checked yet" in panel.verdict_bar.text() and panel.next_steps().best == "check"
    window.adapter.base.editingFinished.emit()
    assert [request for request, _ in held_jobs] == [Inspect(model), Inspect(adapter)]


def test_a_checkpoint_that_is_gone_after_a_restart_is_forgotten(window, tmp_path, finish):
    window.model.restore_state({"path": str(tmp_path / "gone"), "base": 7})
    finish(Inspect)
    assert window.model.saved_state()["path"] == "" and not window.notice.isVisible()
