"""A job that is cancelled, or fails, leaves the last finished results visible."""

from copy import deepcopy
from dataclasses import replace

import pytest
from PySide6.QtWidgets import QMessageBox

from support.files import SAVED_STEP, SAVED_SWEEP
from weighbridge.app.storage import saved_results
from weighbridge.app.window import theme
from weighbridge.engine.api.events import Cancelled, Done, Failed, PlanReady, PointMeasured, SweepPlanned
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Fit, Measure, Sweep
from weighbridge.engine.api.results.scoring import ModelScores, Scores
from weighbridge.engine.api.results.training import Plan

FAILED = Failed(Finding("error", "cannot-open", None, "It went wrong.", "Try again."))
SCORES = Scores("base", 9, "", ModelScores(2, 2, 7.4, ""), ModelScores(1, 1, 2.7, ""), "The adapter helps.", ())
either_ending = pytest.mark.parametrize("ending", [Cancelled(), FAILED], ids=["cancelled", "failed"])


def latest(held_jobs, kind):
    return next(job for request, job in reversed(held_jobs) if isinstance(request, kind))


def play_sweep(window, held_jobs, tokens, ending=None):
    report = saved_results.read(SAVED_SWEEP).sweep
    report = replace(report, setup=replace(report.setup, tokens=tokens))
    window.kernels.start()
    job = latest(held_jobs, Sweep)
    job.deliver(SweepPlanned(report.setup, tuple(point.chunk_tokens for point in report.points)))
    for point in (report.baseline, *report.points):
        job.deliver(PointMeasured(point, 1, 10))
    job.deliver(ending or Done(report))


@either_ending
def test_an_unfinished_sweep_is_replaced_by_the_last_finished_one(ending, window, held_jobs):
    kernels = window.kernels
    play_sweep(window, held_jobs, 1024)
    finished, title = kernels.state.report, kernels.title.text()
    play_sweep(window, held_jobs, 2048, ending)
    assert (kernels.state.report, kernels.title.text()) == (finished, title)
    assert list(kernels.state.comparison.overlays) == (["Incomplete"] if ending is FAILED else [])


def test_a_cancelled_sweep_is_replaced_by_the_opened_one(window, held_jobs):
    window.open([str(SAVED_SWEEP)])
    before = deepcopy(vars(window.kernels.state.comparison))
    play_sweep(window, held_jobs, 2048, Cancelled())
    assert vars(window.kernels.state.comparison) == before


@either_ending
def test_with_no_finished_sweep_an_unfinished_one_stays_and_is_labelled_incomplete(ending, window, held_jobs):
    for tokens in (1024, 2048):
        play_sweep(window, held_jobs, tokens, ending)
        assert window.kernels.state.report.setup.tokens == tokens
        assert window.kernels.title.text().startswith("Incomplete")


@either_ending
def test_half_a_measurement_is_replaced_by_the_last_whole_one(ending, window, held_jobs):
    window.open([str(SAVED_STEP)])
    measure = window.fit.measure
    before = deepcopy(vars(measure.state.comparison))
    window.fit.form.model.setText("org/name")
    measure.run_button.click()
    latest(held_jobs, Measure).deliver(Done(replace(before["shown"].measured[0], tiled=False)))
    latest(held_jobs, Measure).deliver(ending)
    assert vars(measure.state.comparison) == before
    assert "9.00 MiB" in measure.figures.toPlainText()


@pytest.mark.parametrize("run_anyway", [True, False])
def test_a_step_that_will_not_fit_is_run_only_if_the_user_agrees(run_anyway, window, held_jobs):
    window.fit.form.model.setText("org/name")
    window.fit.measure.run_button.click()
    step = saved_results.read(SAVED_STEP).measured[0]
    latest(held_jobs, Measure).deliver(Done(replace(step, tiled=False, outcome="skipped", stages=())))
    answer = QMessageBox.StandardButton.Yes if run_anyway else QMessageBox.StandardButton.No
    window.findChild(QMessageBox).button(answer).click()
    request, _ = held_jobs[-1]
    assert (request.tiled, request.run_anyway) == (not run_anyway, run_anyway)


@pytest.mark.parametrize(("plan_for", "device"), [("The engine's CPU", "cpu"), ("Another NVIDIA GPU", "auto")])
def test_steps_are_measured_on_the_cpu_if_the_plan_is_for_it(plan_for, device, window):
    window.fit.form.model.setText("org/name")
    window.fit.form.card.setCurrentText(plan_for)
    assert window.fit.form.measure_request().device == device


def test_a_failed_comparison_leaves_the_finished_one(window, sample, wait, click):
    diff = window.diff
    window.tabs.setCurrentWidget(diff)
    diff.a.setText(str(sample / "adapter-sound"))
    for other in (sample / "adapter-sound", sample / "absent"):
        diff.b.setText(str(other))
        click(diff.run_button)
        wait(diff.run_button.isEnabled)
    assert "absent" in diff.verdict_bar.text() and diff.table.isVisible() and diff.sections()
    assert not diff.chart.isVisible()  # Nothing changed, so there is nothing to plot.
    diff.b.setText(str(sample / "model"))
    assert "Press Compare" in diff.verdict_bar.text()


@either_ending
def test_an_unfinished_score_leaves_the_finished_one(ending, window, held_jobs):
    score = window.adapter.score
    window.adapter.base.setText("org/name")
    score.text.setText("notes.txt")
    for event in (Done(SCORES), ending):
        score.run_button.click()
        held_jobs[-1][1].deliver(event)
    assert score.result == SCORES and SCORES.verdict in score.outcome.toPlainText()


def test_cancelling_the_rest_of_the_curve_leaves_the_plan(window, held_jobs):
    footprint = saved_results.read(SAVED_STEP).measured[0].predicted
    plan = Plan("tiny", "LoRA", 16, "cpu", 10, 1, None, footprint, footprint, None, "", ())
    window.tabs.setCurrentWidget(window.fit)
    window.fit.form.model.setText("org/name")
    window.fit.start()
    for event in (PlanReady(plan), Cancelled()):
        latest(held_jobs, Fit).deliver(event)
    assert window.fit.state.plan == plan and "The stock run needs" in window.fit.verdict_bar.text()


def test_a_cleared_chart_stays_cleared_when_the_colours_change(window):
    window.open([str(SAVED_SWEEP), str(SAVED_STEP)])
    for panel in (window.kernels, window.fit.measure):
        panel.saved.clear_button.click()
    theme.change_appearance(window, "dark")
    assert window.fit.measure.chart.plot.table().rows == ()
    assert len(window.kernels.charts.memory.ring.data) == 0
