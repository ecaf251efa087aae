"""The Fit panel's plan and curve, with no window."""

import pytest

from support.files import SAVED_STEP
from weighbridge.app.state.plan import PlanState
from weighbridge.app.storage import saved_results
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Cancelled, Failed, LengthTraced, PlanReady
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Fit
from weighbridge.engine.api.results.training import Plan

FOOTPRINT = saved_results.read(SAVED_STEP).measured[0].predicted
PLAN = Plan("tiny", "LoRA", 64, "cpu", 10, 1, None, FOOTPRINT, FOOTPRINT, None, "", ())


@pytest.fixture
def planned():
    state = PlanState()
    state.begin(Fit("tiny", 64))
    state.add_event(PlanReady(PLAN))
    return state


def test_the_curve_starts_at_the_planned_length_and_grows(planned):
    planned.add_event(LengthTraced(True, 128, 5))
    assert planned.curves == {False: {64: FOOTPRINT.needed_bytes}, True: {64: FOOTPRINT.needed_bytes, 128: 5}}


def test_cancelling_the_rest_of_the_curve_keeps_the_plan(planned):
    planned.add_event(Cancelled())
    assert (planned.plan, planned.is_current, planned.verdict) == (PLAN, True, None)


def test_a_plan_is_outdated_while_the_next_runs_and_discarded_if_that_is_cancelled(planned):
    planned.begin(Fit("tiny", 128))
    assert (planned.plan, planned.is_current) == (PLAN, False)
    planned.add_event(Cancelled())
    assert (planned.plan, planned.request, planned.verdict[0]) == (None, None, "note")


def test_a_failure_discards_the_plan_and_lets_the_same_request_run_again(planned):
    planned.add_event(Failed(failure := Finding("error", Code.WORKER_DIED, None, "The worker died.", "Try again.")))
    assert (planned.plan, planned.request, planned.failures) == (None, None, (failure,))


def test_invalid_settings_discard_the_plan_and_say_why(planned):
    planned.reject_settings("Length: Enter a value.")
    assert (planned.plan, planned.verdict) == (None, ("error", "Length: Enter a value."))
