"""A job that is cancelled, or fails, leaves the finished results on show."""

from copy import deepcopy
from dataclasses import replace

import pytest

from support.files import SAVED_STEP, SAVED_SWEEP
from support.jobs import result_of
from weighbridge.app.storage import saved_results
from weighbridge.engine.api.events import Cancelled, Done, Failed, PlanReady, PointMeasured, SweepPlanned
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Fit, Measure, Sweep
from weighbridge.engine.api.results.scoring import ModelScores, Scores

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
def test_an_unfinished_sweep_gives_way_to_the_finished_one(ending, window, held_jobs):
    kernels = window.kernels
    play_sweep(window, held_jobs, 1024)
    finished, title = kernels.report, kernels.measured.text()
    play_sweep(window, held_jobs, 2048, ending)
    assert (kernels.report, kernels.measured.text()) == (finished, title)
    assert list(kernels.runs.comparison.overlays) == (["Cut short"] if ending is FAILED else [])


def test_a_cancelled_sweep_gives_way_to_an_opened_one(window, held_jobs):
    window.open([str(SAVED_SWEEP)])
    before = deepcopy(vars(window.kernels.runs.comparison))
    play_sweep(window, held_jobs, 2048, Cancelled())
    assert vars(window.kernels.runs.comparison) == before


@either_ending
def test_with_no_finished_sweep_an_unfinished_one_stays_and_says_so(ending, window, held_jobs):
    for tokens in (1024, 2048):
        play_sweep(window, held_jobs, tokens, ending)
        assert window.kernels.report.setup.tokens == tokens
        assert window.kernels.measured.text().startswith("Cut short")


@either_ending
def test_half_a_measurement_gives_way_to_the_whole_one(ending, window, held_jobs):
    window.open([str(SAVED_STEP)])
    measure = window.fit.measure
    before = deepcopy(vars(measure.runs.comparison))
    window.fit.form.model.setText("org/name")
    measure.run_button.click()
    latest(held_jobs, Measure).deliver(Done(replace(before["shown"].measured[0], tiled=False)))
    latest(held_jobs, Measure).deliver(ending)
    assert vars(measure.runs.comparison) == before
    assert "9.00 MiB" in measure.figures.toPlainText()


@pytest.mark.parametrize(("plan_for", "device"), [("The engine's CPU", "cpu"), ("An NVIDIA GPU", "auto")])
def test_steps_are_measured_on_the_cpu_if_the_plan_is_for_it(plan_for, device, window):
    window.fit.form.model.setText("org/name")
    window.fit.form.device.setCurrentText(plan_for)
    assert window.fit.measure.request().device == device


def test_a_failed_comparison_leaves_the_finished_one(window, sample, wait, click):
    diff = window.diff
    window.tabs.setCurrentWidget(diff)
    diff.a.setText(str(sample / "adapter-sound"))
    for other in (sample / "adapter-sound", sample / "absent"):
        diff.b.setText(str(other))
        click(diff.run_button)
        wait(diff.run_button.isEnabled)
    assert window.notice.isVisible() and diff.verdict.isVisible() and diff.sections()


@either_ending
def test_an_unfinished_score_leaves_the_finished_one(ending, window, held_jobs):
    score = window.adapter.score
    window.adapter.base.setText("org/name")
    score.text.setText("notes.txt")
    for event in (Done(SCORES), ending):
        score.run_button.click()
        held_jobs[-1][1].deliver(event)
    assert score.result == SCORES and SCORES.verdict in score.outcome.toPlainText()


def test_cancelling_the_rest_of_the_curve_leaves_the_plan(window, held_jobs, sample):
    plan = result_of(Fit(str(sample / "model"), 16, device="cpu"))
    window.tabs.setCurrentWidget(window.fit)
    window.fit.form.model.setText("org/name")
    window.fit.start()
    for event in (PlanReady(plan), Cancelled()):
        latest(held_jobs, Fit).deliver(event)
    assert window.fit.plan == plan and "Stock" in window.fit.verdict.toPlainText()
