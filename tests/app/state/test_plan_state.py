"""The Fit panel's plan and curve, with no window."""

import pytest

from support.files import SAVED_STEP
from weighbridge.app.state.plan import PlanState
from weighbridge.app.storage import saved_results
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Cancelled, Failed, LengthTraced, PlanReady, VerdictReached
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


def test_a_failure_before_the_verdict_discards_the_plan_and_lets_the_same_request_run_again(planned):
    planned.begin(Fit("tiny", 128))
    planned.add_event(Failed(failure := Finding("error", Code.WORKER_DIED, None, "The worker died.", "Try again.")))
    assert (planned.plan, planned.request, planned.failures) == (None, None, (failure,))
    assert planned.headline()[0] == ("error", "The worker died.")


def test_invalid_settings_discard_the_plan_and_say_why(planned):
    planned.reject_settings("Length: Enter a value.")
    assert (planned.plan, planned.verdict) == (None, ("error", "Length: Enter a value."))


@pytest.mark.parametrize(
    "ending", [Cancelled(), Failed(Finding("error", Code.WORKER_DIED, None, "It died.", "Retry."))]
)
def test_the_verdict_is_shown_during_the_searches_and_outlives_them(ending):
    state = PlanState()
    state.begin(Fit("tiny", 64))
    state.add_event(VerdictReached(PLAN))
    assert (state.plan, state.is_current, state.is_searching) == (PLAN, True, True)
    state.add_event(ending)
    assert (state.plan, state.is_searching, state.is_complete, state.request) == (PLAN, False, False, None)
    assert state.verdict or state.failures


def test_a_suggestion_can_be_applied_only_if_it_changes_a_setting(planned):
    assert planned.would_change({"batch": 1, "checkpointing": True})
    assert not planned.would_change({"batch": 1, "checkpointing": False})
