"""The order of the stock and the tiled step, and what is shown of them, with no window."""

from dataclasses import replace

import pytest

from support.files import SAVED_STEP
from weighbridge.app.state.measure import MeasureRecord, MeasureState
from weighbridge.app.storage import saved_results
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import WorkerDied
from weighbridge.engine.api.events import Cancelled, Done, Failed, StepStarted
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Measure

SAVED = saved_results.read(SAVED_STEP)
STOCK, TILED = (replace(SAVED.measured[0], tiled=tiled, loss=1.0) for tiled in (False, True))
SKIPPED, KILLED = (replace(STOCK, outcome=outcome, stages=()) for outcome in ("skipped", "out-of-memory"))
REQUEST = Measure("org/name", 64)
FAILURE = Finding("error", Code.CANNOT_OPEN, None, "The model cannot be opened.", "Try again.")
OUT_OF_MEMORY = WorkerDied(WorkerDied.KILLED).finding


def test_the_stock_step_is_followed_by_the_tiled_one():
    record, requested = MeasureRecord(REQUEST), []
    for step in (STOCK, TILED):
        requested.append(record.next_request.tiled)
        record.finish_step(step)
    assert (requested, record.next_request, record.results("fit").measured) == ([False, True], None, (STOCK, TILED))


def test_running_a_skipped_step_anyway_does_not_force_the_next():
    record = MeasureRecord(REQUEST)
    record.finish_step(SKIPPED)
    record.answer(run_anyway=True)
    assert (record.next_request, record.measured) == (replace(REQUEST, run_anyway=True), [])
    record.finish_step(STOCK)
    assert record.next_request == replace(REQUEST, tiled=True)


def test_a_declined_step_is_recorded_as_skipped():
    record = MeasureRecord(REQUEST)
    record.finish_step(SKIPPED)
    record.answer(run_anyway=False)
    assert (record.measured, record.skipped, record.next_request.tiled) == ([SKIPPED], None, True)


def test_running_out_of_memory_is_a_result_only_once_that_step_has_begun():
    record = MeasureRecord(REQUEST)
    record.add_event(StepStarted(KILLED))
    record.finish_step(OUT_OF_MEMORY)
    record.finish_step(OUT_OF_MEMORY)
    assert (record.measured, record.failures) == ([KILLED], [OUT_OF_MEMORY])


def test_the_same_failure_of_both_steps_is_recorded_once():
    record = MeasureRecord(REQUEST)
    while record.next_request:
        record.finish_step(FAILURE)
    assert record.failures == [FAILURE]


def test_the_tab_starts_nothing_while_it_waits_for_an_answer():
    state = MeasureState()
    state.begin(REQUEST, "fit")
    state.add_event(Done(SKIPPED))
    assert (state.skipped, state.next_request, state.comparison.shown) == (SKIPPED, None, None)
    state.answer(run_anyway=False)
    assert (state.comparison.shown.measured, state.next_request.tiled) == ((SKIPPED,), True)


@pytest.mark.parametrize("ending", [Cancelled(), Failed(FAILURE)], ids=["cancelled", "failed"])
def test_half_a_pair_is_replaced_by_the_previous_results(ending):
    state = MeasureState()
    state.comparison.open("before", SAVED)
    state.begin(REQUEST, "fit")
    state.add_event(Done(STOCK))
    assert state.comparison.shown.measured == (STOCK,) and "before, stock" in state.overlays()
    state.add_event(ending)
    assert (state.comparison.shown, state.overlays(), state.next_request) == (SAVED, {}, None)
