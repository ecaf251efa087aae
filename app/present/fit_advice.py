"""A plan's advice and alternatives as one list of suggestions, in which nothing is said twice."""

from typing import Any, NamedTuple

from weighbridge.engine.api.results.training import Adjustment, Advice, Alternative, Plan
from weighbridge.engine.util.units import format_size

from .fit_verdict import SEVERITIES


class Suggestion(NamedTuple):
    """Settings to train with. `settings` has values for options of `fit`, and `config` lines for the user's file."""

    severity: str
    title: str
    changes: tuple[Adjustment, ...]
    settings: dict[str, Any]
    python: str
    config: str | None


def suggestions(plan: Plan) -> list[Suggestion]:
    """Return the alternatives, the cheapest first, and then the advice if it adds anything to them."""
    found = [_from_alternative(number, each, plan) for number, each in enumerate(plan.alternatives, 1)]
    if plan.advice and not _is_redundant(plan.advice, plan):
        found.append(_from_advice(plan.advice, plan))
    return found


def _from_alternative(number: int, alternative: Alternative, plan: Plan) -> Suggestion:
    name = f"Alternative {number}" if len(plan.alternatives) > 1 else "An alternative"
    outcome = "is tight" if alternative.verdict == "tight" else "fits"
    spare = format_size((plan.budget_bytes or 0) - alternative.needed_bytes)
    title = f"{name} {outcome} in {format_size(alternative.needed_bytes)}, with {spare} to spare."
    severity = SEVERITIES[alternative.verdict]
    return Suggestion(
        severity, title, alternative.changes, alternative.settings, alternative.python, alternative.config
    )


def _from_advice(advice: Advice, plan: Plan) -> Suggestion:
    if _is_the_stock_run(advice, plan):
        return Suggestion("note", "The run needs no change. This sets it up:", (), {}, advice.python, advice.config)
    settings = {"checkpointing": advice.checkpointing, "batch": advice.batch}
    return Suggestion("note", advice.words, (), settings, advice.python, advice.config)


def _is_the_stock_run(advice: Advice, plan: Plan) -> bool:
    return not advice.tiled and advice.needed_bytes == plan.stock.needed_bytes


def _is_redundant(advice: Advice, plan: Plan) -> bool:
    """Return whether the advice is one of the alternatives, or is the tight run that they are alternatives to."""
    if _is_the_stock_run(advice, plan):
        return plan.stock.verdict != "fits"
    return any(each.python == advice.python for each in plan.alternatives)
