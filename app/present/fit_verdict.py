"""The answer of `fit` in words: whether the run fits, how large it can be, and which cards it fits on."""

from typing import NamedTuple

from weighbridge.engine.api import cards
from weighbridge.engine.api.results.training import Footprint, Plan
from weighbridge.engine.util.units import format_size, plural

from .blocks import Paragraph
from .fit_text import offloaded_bytes

SEVERITIES = {"fits": "ok", "tight": "warning", "no": "error", None: "note"}
"""The severity in which each verdict is shown. A plan with no budget has no verdict."""
_MAX_LISTED_CARDS = 6


class Clause(NamedTuple):
    severity: str
    text: str


def verdict_clauses(plan: Plan) -> tuple[Clause, Clause]:
    """Return the verdict as two clauses, on the stock run and on the tiled run, each with its own severity."""
    stock, tiled = plan.stock, plan.tiled
    return (
        Clause(_severity(stock), f"The stock run {_outcome(stock, plan.budget_bytes, f' {_place(plan)}')};"),
        Clause(_severity(tiled), f"the tiled run {_outcome(tiled, plan.budget_bytes)}{_offloading(plan)}."),
    )


def verdict(plan: Plan) -> Paragraph:
    """Return one sentence that says whether the stock run and the tiled run fit.

    The sentence has the severity of the stock run, because that is what the user runs without `patch`.
    """
    stock, tiled = verdict_clauses(plan)
    return Paragraph(f"{stock.text} {tiled.text}", stock.severity)


def headline(plan: Plan, *, is_tiled: bool) -> tuple[Clause, str]:
    """Return a sentence on the run that the user means to start, stock or tiled, and another on its counterpart."""

    def sentence(tiled: bool, place: str = "") -> str:
        outcome = _outcome(plan.tiled if tiled else plan.stock, plan.budget_bytes, place)
        return f"The tiled run {outcome}{_offloading(plan)}." if tiled else f"The stock run {outcome}."

    severity = _severity(plan.tiled if is_tiled else plan.stock)
    return Clause(severity, sentence(is_tiled, f" {_place(plan)}")), sentence(not is_tiled)


def _offloading(plan: Plan) -> str:
    return f", and offloads {format_size(size)} to RAM" if (size := offloaded_bytes(plan)) else ""


def _severity(footprint: Footprint) -> str:
    return SEVERITIES[footprint.verdict]


def _place(plan: Plan) -> str:
    """Say which device the plan is for, such as "on the T4 (14.6 GiB)"."""
    if not plan.card:
        return f"on the CPU ({format_size(plan.budget_bytes)})" if plan.budget_bytes else "on the CPU"
    device = f"the {plan.card.name}"
    return f"on {device} ({format_size(plan.budget_bytes)})" if plan.budget_bytes else f"on {device}"


def _outcome(footprint: Footprint, budget_bytes: int | None, place: str = "") -> str:
    margin = format_size(abs(footprint.margin_bytes or 0))
    match footprint.verdict:
        case "fits":
            return f"fits{place}, with {margin} to spare"
        case "tight":
            return f"is tight{place}, with only {margin} to spare"
        case "no":
            return f"does not fit{place}, by {margin}{_cause(footprint, budget_bytes or 0)}"
    return f"needs {format_size(footprint.needed_bytes)}{place}"


def _cause(footprint: Footprint, budget_bytes: int) -> str:
    """Return words to add to the verdict if the run is short of memory in loading or evaluation, or else ""."""
    if (footprint.loading_bytes or footprint.weights_bytes) + footprint.allowances.get(
        "cuda_context", 0
    ) > budget_bytes:
        return ", and cannot even load its weights"
    return " in evaluation" if (footprint.evaluation_bytes or 0) > footprint.total_bytes else ""


def limits(plan: Plan) -> list[tuple[str, str]]:
    """Return (label, value) rows for the longest sequence and the largest batch that fit.

    A row is left out if the plan did not search for that limit.
    """

    def both(stock: int | None, tiled: int | None, unit: str = "") -> str:
        if stock is None or tiled is None:
            return ""
        stock_text, tiled_text = (f"{size:,}{unit}" if size else "none" for size in (stock, tiled))
        return f"{stock_text}, stock or tiled" if stock == tiled else f"stock {stock_text}, tiled {tiled_text}"

    found = {
        "Longest sequence": both(plan.stock.longest_tokens, plan.tiled.longest_tokens, " tokens"),
        "Largest batch": both(plan.stock.largest_batch, plan.tiled.largest_batch),
    }
    return [(label, value) for label, value in found.items() if value]


def other_cards(plan: Plan) -> list[tuple[str, str]]:
    """Return (label, value) rows that name the GPUs on which the stock and the tiled run fit.

    The list is empty if the plan did not try other GPUs.
    """
    stock, tiled = plan.stock.cards, plan.tiled.cards
    if stock is None or tiled is None:
        return []
    if stock == tiled:
        return [("Both fit on", _summarise_cards(stock))]
    return [("Stock fits on", _summarise_cards(stock)), ("Tiled fits on", _summarise_cards(tiled))]


def _summarise_cards(names: tuple[str, ...]) -> str:
    """Return the GPUs' names or, if there are many, their number and the smallest of each kind.

    `names` may include GPUs that only a remote engine knows. Those are listed or counted, but never named as smallest.
    """
    known = [cards.card_named(name, None) for name in cards.names() if name in names]
    known.sort(key=lambda card: card.usable_bytes or 0)
    if len(names) <= _MAX_LISTED_CARDS:
        return ", ".join(dict.fromkeys([*(card.name for card in known), *names])) or "none of the known cards"
    smallest: dict[cards.Group | None, str] = {}
    for card in known:
        smallest.setdefault(card.group, card.name)
    examples = ", ".join(name if group and group in name else f"{name} ({group})" for group, name in smallest.items())
    return f"{plural(len(names), 'card')}. The smallest of each kind: {examples}"
