"""Makes a plan: first the verdict, and then the searches, which take longer."""

import math
from dataclasses import replace
from functools import partial

from weighbridge.engine.api.events import Job, LengthTraced
from weighbridge.engine.api.results.training import Advice, Alternative, Footprint, Plan
from weighbridge.engine.training.run import Run

from . import alternatives, limits, remarks, wording
from .planner import Planner
from .python_code import python

_CURVE_SIXTEENTHS = (16, 1, 8, 4, 12, 2)  # The ends come first, so that the chart has its shape at once.


def verdict(planner: Planner, run: Run, name: str) -> Plan:
    """Predict the run as it is asked for, with the stock model and with the tiled one."""
    fake = planner.predictor.fake_model(run)
    return Plan(
        name=name,
        description=wording.describe(run),
        tokens=run.tokens,
        device="cuda" if run.card else "cpu",
        parameters=fake.parameters,
        trained_parameters=sum(math.prod(weight.shape) for weight in fake.inventory.weights if weight.is_trained),
        budget_bytes=run.budget_bytes,
        stock=planner.footprint(run),
        tiled=planner.footprint(replace(run, tiled=True)),
        advice=None,
        evidence=wording.evidence(run),
        findings=tuple(remarks.about_the_run(planner, run)),
        card=run.card,
    )


def with_searches(planner: Planner, run: Run, plan: Plan, address: str) -> Job[Plan]:
    """Add the limits, the other cards and the better settings to a plan. `address` is the model's, for the Python."""
    stock = yield from _with_limits(planner, run, plan.stock)
    tiled = yield from _with_limits(planner, replace(run, tiled=True), plan.tiled)
    plan = replace(plan, stock=stock, tiled=tiled)
    if run.budget_bytes:
        activity = "Searching for settings that fit"
        plan = replace(
            plan, advice=(yield from planner.in_background(activity, partial(advice, planner, run, address)))
        )
        if stock.verdict != "fits":
            found = yield from planner.in_background(activity, partial(_alternatives, planner, run, address))
            plan = replace(plan, alternatives=found)
    return replace(plan, findings=(*remarks.about_the_searches(planner.predictor, run, plan), *plan.findings))


def _with_limits(planner: Planner, run: Run, footprint: Footprint) -> Job[Footprint]:
    if run.budget_bytes:
        tokens = yield from planner.in_background(
            "Finding the longest sequence", partial(limits.longest_tokens, planner, run)
        )
        batch = yield from planner.in_background(
            "Finding the largest batch", partial(limits.largest_batch, planner, run)
        )
        footprint = replace(footprint, longest_tokens=tokens, largest_batch=batch)
    if run.card:
        cards = yield from planner.in_background("Trying other cards", partial(limits.cards_that_fit, planner, run))
        footprint = replace(footprint, cards=cards)
    return footprint


def advice(planner: Planner, run: Run, address: str) -> Advice | None:
    """Return the settings that fit with the least recomputation, if any do."""
    if not (advised := alternatives.least_recomputation(planner, run)):
        return None
    needed_bytes = planner.footprint(advised).needed_bytes
    words = wording.advice(run, advised, needed_bytes)
    code = python(advised, address, planner.predictor.fake_model(run))
    return Advice(advised.checkpointing, advised.tiled, advised.chunk_tokens, advised.batch, needed_bytes, words, code)


def _alternatives(planner: Planner, run: Run, address: str) -> tuple[Alternative, ...]:
    found = []
    for changes in alternatives.search(planner, run):
        changed = alternatives.apply(run, changes)
        footprint = planner.footprint(changed)
        names = dict.fromkeys(name for change in changes for name in change.settings if name != "tiled")
        alternative = Alternative(
            changes=tuple(change.adjustment for change in changes),
            settings={name: getattr(changed, name) for name in names if getattr(changed, name) != getattr(run, name)},
            tiled=changed.tiled,
            needed_bytes=footprint.needed_bytes,
            verdict=footprint.verdict or "fits",
            python=python(changed, address, planner.predictor.fake_model(changed)),
        )
        found.append(alternative)
    return tuple(found)


def curve(planner: Planner, run: Run, plan: Plan) -> Job[None]:
    """Yield the memory that the run needs at other lengths.

    They are even steps up to a power of two, so that after a small change in the form they have been traced already.
    """
    end = min(1 << int(1.2 * max(plan.tokens, plan.tiled.longest_tokens or 0)).bit_length(), run.max_tokens)
    for tokens in dict.fromkeys(max(end * share // 16, 2) for share in _CURVE_SIXTEENTHS):
        for tiled in (False, True):
            point = partial(planner.footprint, replace(run, tokens=tokens, tiled=tiled))
            yield LengthTraced(
                tiled, tokens, (yield from planner.in_background("Drawing the curve", point)).needed_bytes
            )
