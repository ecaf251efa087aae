"""A plan's advice and alternatives as one list of suggestions, in which nothing is said twice."""

from typing import Any, NamedTuple

from weighbridge.engine.api.results.training import Adjustment, Advice, Alternative, Plan
from weighbridge.engine.sweep.recommend import PATCH_IMPORT_LINE
from weighbridge.engine.util.units import format_size

from .fit_text import offloaded_bytes
from .fit_verdict import SEVERITIES


class Suggestion(NamedTuple):
    """One suggested way to set up the training run.

    `settings` has new values for options of `fit`, and `python` is the code that sets the run up. `config` has the
    lines to change in the user's training config, if there is one. `tiled` is whether the model must be patched.
    """

    severity: str
    title: str
    changes: tuple[Adjustment, ...]
    settings: dict[str, Any]
    python: str
    config: str | None
    tiled: bool = False

    @property
    def summary(self) -> str:
        """The changes, without their costs."""
        return " ".join(f"{change.words}." for change in self.changes) or self.title


def suggestions(plan: Plan) -> list[Suggestion]:
    """Return a plan's suggestions: its alternatives, the cheapest first, and then its advice unless that is redundant.

    An alternative is a set of changes that makes the run fit. The advice is the fastest choice of checkpointing, tiling
    and batch size that fits.
    """
    found = [_from_alternative(number, each, plan) for number, each in enumerate(plan.alternatives, 1)]
    if plan.advice and not _is_redundant(plan.advice, plan):
        found.append(_from_advice(plan.advice))
    return found


def tiling_alone(plan: Plan) -> Suggestion | None:
    """Return the suggestion to tile the model if that is enough, which is known before any search has finished."""
    if plan.tiled.verdict != "fits":
        return None
    code = patch_snippet(offload=bool(offloaded_bytes(plan)))
    return Suggestion("ok", "Tile the model with patch.", (), {}, code, None, tiled=True)


def patch_snippet(*, offload: bool) -> str:
    """Return the lines of Python that make a run the tiled one."""
    return f"{PATCH_IMPORT_LINE}\n\npatch(model{', offload=True' * offload})\n"


def _from_alternative(number: int, alternative: Alternative, plan: Plan) -> Suggestion:
    name = f"Alternative {number}" if len(plan.alternatives) > 1 else "An alternative"
    outcome = "is tight" if alternative.verdict == "tight" else "fits"
    spare = format_size((plan.budget_bytes or 0) - alternative.needed_bytes)
    title = f"{name} {outcome} in {format_size(alternative.needed_bytes)}, with {spare} to spare."
    severity = SEVERITIES[alternative.verdict]
    code = alternative.python, alternative.config
    return Suggestion(severity, title, alternative.changes, alternative.settings, *code, alternative.tiled)


def _from_advice(advice: Advice) -> Suggestion:
    if advice.is_unchanged:
        title = (
            "The run fits with the planned settings." if advice.config else "The run needs no change. This sets it up:"
        )
        return Suggestion("note", title, (), {}, advice.python, advice.config)
    settings = {"checkpointing": advice.checkpointing, "batch": advice.batch}
    severity = "warning" if advice.verdict == "tight" else "note"
    return Suggestion(severity, advice.words, (), settings, advice.python, advice.config, advice.tiled)


def _is_redundant(advice: Advice, plan: Plan) -> bool:
    """Return whether the advice should be left out of the suggestions.

    It is left out if it repeats an alternative, or if it proposes the unchanged stock run although that run does not
    fit with room to spare.
    """
    if advice.is_unchanged:
        return plan.stock.verdict != "fits"
    return any(each.python == advice.python for each in plan.alternatives)
