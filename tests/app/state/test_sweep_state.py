"""A sweep's points, its overlays and its budget, with no window."""

from dataclasses import replace

import pytest

from support.files import SAVED_SWEEP
from weighbridge.app.state.sweep import SweepRecord, SweepState, is_incomplete
from weighbridge.app.storage import saved_results
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Cancelled, Done, Failed, PointMeasured, SweepPlanned
from weighbridge.engine.api.findings import Finding

SAVED = saved_results.read(SAVED_SWEEP)
FAILURE = Finding("error", Code.WORKER_DIED, None, "The worker died.", "Try again.")


def events_of(tokens, point_count=None):
    report = SAVED.sweep
    plan = SweepPlanned(replace(report.setup, tokens=tokens), tuple(point.chunk_tokens for point in report.points))
    return [plan, *(PointMeasured(point, 1, 9) for point in (report.baseline, *report.points[:point_count]))]


def play(state, tokens, ending=None, point_count=None):
    state.begin(f"sweep {tokens}")
    events = events_of(tokens, point_count)
    for event in (*events, ending or Done(replace(SAVED.sweep, setup=events[0].setup))):
        state.add_event(event)


def test_a_record_has_no_report_until_the_baseline_is_measured():
    record, (plan, baseline, *_) = SweepRecord(), events_of(1024)
    record.add_event(plan)
    assert record.partial_report() is None
    record.add_event(baseline)
    assert record.partial_report(FAILURE).findings == (FAILURE,)


def test_a_record_sorts_its_points_and_keeps_the_latest_round_of_each():
    record, (plan, baseline, *points) = SweepRecord(), events_of(1024)
    later = replace(points[0].point, seconds=123.0)
    for event in (plan, baseline, *reversed(points), PointMeasured(later, 2, 9)):
        record.add_event(event)
    assert record.partial_report().points == (later, *SAVED.sweep.points[1:])


def test_the_last_sweep_stays_until_the_next_has_a_baseline():
    state = SweepState()
    play(state, 1024)
    state.begin("sweep 2048")
    plan, baseline, *_ = events_of(2048)
    state.add_event(plan)
    assert state.report.setup.tokens == 1024
    state.add_event(baseline)
    assert (state.report.setup.tokens, state.report.points, state.comparison.shown.command) == (2048, (), "sweep 2048")


def test_a_cancelled_sweep_is_replaced_by_the_last_finished_one():
    state = SweepState()
    play(state, 1024)
    finished = state.report
    play(state, 2048, Cancelled(), point_count=1)
    assert (state.report, state.overlays(), len(state.record.points)) == (finished, {}, len(finished.points))


def test_a_failed_sweep_is_overlaid_on_the_last_finished_one():
    state = SweepState()
    play(state, 1024)
    play(state, 2048, Failed(FAILURE), point_count=1)
    [(label, overlay)] = state.overlays().items()
    assert (state.report.setup.tokens, label, overlay.findings) == (1024, "Incomplete (2,048 tokens)", (FAILURE,))


@pytest.mark.parametrize("ending", [Cancelled(), Failed(FAILURE)], ids=["cancelled", "failed"])
def test_an_incomplete_sweep_is_never_restored(ending):
    state = SweepState()
    for tokens in (1024, 2048):
        play(state, tokens, ending, point_count=1)
    assert state.report.setup.tokens == 2048 and is_incomplete(state.report) and state.title.startswith("Incomplete")


def test_a_finished_sweep_keeps_its_warnings():
    state, warning = SweepState(), replace(FAILURE, severity="warning")
    play(state, 1024, Done(replace(SAVED.sweep, findings=(warning,))))
    assert state.report.findings == (warning,) and not is_incomplete(state.report)


def test_the_recommendation_stays_within_the_budget():
    state, smallest = SweepState(), SAVED.sweep.points[0]
    play(state, 1024)
    state.set_budget(smallest.peak_bytes)
    assert state.report.recommended.chunk_tokens == smallest.chunk_tokens
    state.set_budget(smallest.peak_bytes - 1)
    assert state.report.recommended is None


def test_only_the_first_opened_sweep_sets_the_budget():
    state = SweepState()
    for budget_bytes in (1_234_567, 999):
        state.open("saved", replace(SAVED, sweep=replace(SAVED.sweep, budget_bytes=budget_bytes)))
    assert (state.budget_bytes, state.report.budget_bytes, list(state.overlays())) == (1_234_567, 1_234_567, ["saved"])
