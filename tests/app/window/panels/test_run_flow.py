"""The way from a plan to its run and back, and what the Fit, Kernels and Monitor panels keep across a restart."""

import json
import shlex
from dataclasses import replace
from unittest.mock import Mock

import pytest
from PySide6.QtGui import QGuiApplication

from support.files import SAVED_STEP
from weighbridge.app.storage import saved_results
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Done, PlanReady, VerdictReached
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import (
    DEFAULT_SHAPES,
    Explain,
    Fit,
    ListCached,
    ReadTrainingConfig,
    RecognisePath,
    WatchFolder,
    WatchRam,
)
from weighbridge.engine.api.results.monitoring import DevicePeaks, Explanation, RecordedRun
from weighbridge.engine.api.results.training import Adjustment, Alternative, Plan
from weighbridge.engine.api.results.training_config import TrainingConfig
from weighbridge.engine.api.results.watching import PathContents

GIB = 1 << 30
OUT_OF_MEMORY = Finding("error", Code.OOM_NEVER_FITTED, None, "It ran out of memory.", "Use less.")
CONFIG = TrainingConfig("/my runs/run.yml", "Axolotl", {"path": "org/model", "tokens": 512, "batch": 4}, (), ())
RUN = RecordedRun("failed", 0, (0,), 0, (), {"path": "org/model", "tokens": 512, "batch": 8}, output_folder="/out")
DEAD_RUN = Explanation("run", "recording", "It died.", (OUT_OF_MEMORY,), run=RUN)


def jobs_of(held_jobs, kind):
    return [(request, job) for request, job in held_jobs if isinstance(request, kind)]


def started(held_jobs):
    return [type(request) for request, _ in held_jobs if not isinstance(request, WatchRam | ListCached)]


def through_json(panel):
    return json.loads(json.dumps(panel.saved_state()))


def test_a_run_that_does_not_fit_is_made_to_fit_and_then_awaited_and_followed(window, held_jobs, click, wait):
    fit, monitor = window.fit, window.monitor
    window.open([CONFIG.file])
    held_jobs[-1][1].deliver(Done(CONFIG))
    too_big = replace(saved_results.read(SAVED_STEP).measured[0].predicted, verdict="no", margin_bytes=-GIB)
    halve = Alternative((Adjustment("Tile, and halve the batch", "None."),), {"batch": 2}, True, 1, "fits", "code")
    plan = Plan("tiny", "LoRA", 16, "cpu", 10, 1, GIB, too_big, too_big, None, "", (), alternatives=(halve,))
    held_jobs[-1][1].deliver(PlanReady(plan))
    assert not fit.verdict_bar.monitor_button.isVisible()
    click(fit.verdict_bar.remedy_button)
    request, job = held_jobs[-1]
    job.deliver(PlanReady(replace(plan, tiled=replace(too_big, verdict="fits"))))
    assert (request.batch, request.accumulation) == (2, 2) and "halve the batch" in fit.notes.toPlainText()
    assert "The tiled run fits" in fit.verdict_bar.text() and not fit.verdict_bar.remedy_button.isVisible()

    click(fit.verdict_bar.monitor_button)
    jobs_of(held_jobs, ReadTrainingConfig)[-1][1].deliver(Done(CONFIG))
    click(monitor.record.command_button)
    wait(lambda: jobs_of(held_jobs, RecognisePath))
    look, job = jobs_of(held_jobs, RecognisePath)[-1]
    words = shlex.split(QGuiApplication.clipboard().text())
    assert words == ["weighbridge", "record", "--out", look.path, "--", "axolotl", "train", CONFIG.file]
    job.deliver(Done(PathContents(look.path, is_for_explain=True, is_for_inspect=False)))
    assert held_jobs[-1][0] == Explain(look.path, quick=True)
    held_jobs[-1][1].deliver(Done(replace(DEAD_RUN, findings=(), run=RecordedRun("finished", 0, (0,), 0))))
    assert held_jobs[-1][0] == replace(request, quick=True, curve=False)


def test_going_on_to_monitor_stops_the_search_that_would_keep_the_engine_from_following(window, held_jobs, click):
    fit, footprint = window.fit, replace(saved_results.read(SAVED_STEP).measured[0].predicted, verdict="fits")
    window.open([CONFIG.file])
    held_jobs[-1][1].deliver(Done(CONFIG))
    job, too_big = held_jobs[-1][1], replace(footprint, verdict="no", margin_bytes=-GIB)
    job.cancel = Mock()
    job.deliver(VerdictReached(Plan("tiny", "LoRA", 16, "cpu", 10, 1, GIB, too_big, footprint, None, "", ())))
    click(fit.verdict_bar.remedy_button)  # Tiling is enough, so it is offered before the search has ended.
    click(fit.verdict_bar.monitor_button)
    assert job.cancel.called and window.tabs.current is window.monitor


def test_a_restored_model_is_offered_to_fit_and_kernels_without_a_job_or_a_lost_edit(window, held_jobs, qtbot):
    shapes = replace(DEFAULT_SHAPES, hidden=384)
    window.fit.restore_state({})
    window.kernels.restore_state({"form": {"kernel": "Whole layers", "hidden": "64"}})
    window.tabs.setCurrentWidget(window.fit)
    window.fit.context.model_restored.emit(Mock(path="/models/base", hyperparameters=shapes))
    qtbot.wait(350)
    assert window.fit.request().path == window.kernels.request().path == "/models/base"
    assert window.kernels.form["hidden"].text() == "64" and Fit not in started(held_jobs)


def test_a_run_that_was_awaited_before_a_restart_is_read_but_not_planned(window, held_jobs, wait):
    window.monitor.restore_state({"wait": {"folder": "/runs/a", "training": "python train.py"}})
    wait(lambda: jobs_of(held_jobs, RecognisePath))
    found = PathContents("/runs/a", is_for_explain=True, is_for_inspect=False)
    jobs_of(held_jobs, RecognisePath)[-1][1].deliver(Done(found))
    jobs_of(held_jobs, Explain)[-1][1].deliver(Done(DEAD_RUN))
    assert started(held_jobs) == [RecognisePath, Explain] and "It died." in window.monitor.verdict_bar.text()


def test_a_dead_run_fills_the_form_with_its_fix_and_a_log_or_a_model_changes_only_its_part(window, held_jobs, click):
    monitor, fixed = window.monitor, replace(RUN, changes_that_fit={"batch": 2, "tiled": True})
    log = Explanation("log", "log", "It died.", (OUT_OF_MEMORY,), (DevicePeaks(0, 1, 1, total_bytes=16 * GIB),))
    for explanation in (replace(DEAD_RUN, run=fixed), log):
        window.tabs.setCurrentWidget(monitor)
        monitor.offer_run("run")
        held_jobs[-1][1].deliver(Done(explanation))
        click(monitor.verdict_bar.fit_button)
    monitor.context.fit_requested.emit({"path": "org/other"})
    request = window.fit.request()
    assert (request.path, request.tokens, request.batch, request.budget_bytes) == ("org/other", 512, 2, 16 * GIB)
    assert window.tabs.current is window.fit and window.fit.state.is_tiled


def test_a_log_that_names_no_model_says_what_the_plan_still_needs(window):
    window.monitor.context.fit_requested.emit({"device": "cuda", "card": None, "budget_bytes": 16 * GIB})
    assert "Only the GPU's memory is known" in window.fit.verdict_bar.text()


def test_a_restored_fit_form_keeps_its_edits_and_its_config_and_plans_only_when_asked(window, held_jobs, click, qtbot):
    fit = window.fit
    fit.form.apply_config(CONFIG)
    fit.form["batch"].setText("3")
    saved, request = through_json(fit), fit.request()
    fit.form.apply_run({"path": "org/other", "tokens": 64})
    fit.restore_state(saved)
    window.tabs.setCurrentWidget(fit)
    qtbot.wait(350)
    assert not started(held_jobs) and "not been planned" in fit.verdict_bar.text()
    click(fit.verdict_bar.plan_button)
    held_jobs[-1][1].deliver(Done(CONFIG))
    assert held_jobs[-1][0] == request


@pytest.mark.parametrize(("kind", "at_once"), [("recording", [Explain]), ("snapshot", [])])
def test_a_restored_run_gets_no_plan_search_or_scan_until_resumed(window, held_jobs, click, wait, qtbot, kind, at_once):
    monitor, watch = window.monitor, {"folder": "/out", "is_users_choice": False}
    window.tabs.setCurrentWidget(monitor)
    monitor.restore_state({"open": {"path": "run", "rank": None, "kind": kind}, "watch": watch})
    for _, job in jobs_of(held_jobs, Explain):
        job.deliver(Done(DEAD_RUN))
    qtbot.wait(20)
    assert started(held_jobs) == at_once and through_json(monitor)["watch"] == watch
    click(monitor.verdict_bar.reload_button)
    jobs_of(held_jobs, Explain)[-1][1].deliver(Done(DEAD_RUN))
    wait(lambda: {Fit, WatchFolder} <= set(started(held_jobs)))


def test_the_kernels_form_is_restored_and_saved_values_of_the_wrong_kind_are_ignored(window, held_jobs, qtbot):
    kernels = window.kernels
    kernels.restore_state({"form": {"kernel": "Fused loss", "tokens": "3k"}, "budget": "2 GiB"})
    nonsense = {
        "form": {"card": "Other", "kernel": "?", "tokens": 3, "offload": "x"},
        "budget": [],
        "config": {"file": 1},
    }
    for panel in (kernels, window.fit, window.monitor):
        before = panel.saved_state()
        panel.restore_state(nonsense | {"open": {"path": 1}, "watch": [], "wait": "x"})
        assert panel.saved_state() == before
    window.tabs.setCurrentWidget(kernels)
    qtbot.wait(20)
    request = kernels.request()
    assert (request.kernel, request.tokens, request.budget_bytes, started(held_jobs)) == ("loss", 3072, 2 * GIB, [])
