"""Scores in words, for the window, the command line and reports alike."""

from weighbridge.engine.api.findings import has_error
from weighbridge.engine.api.results.scoring import Scores
from weighbridge.engine.util.units import plural

from .blocks import Table


def severity(scores: Scores) -> str:
    if has_error(scores.findings):
        return "error"
    if scores.adapter is None:
        return "note"
    return "ok" if (scores.adapter.nll or 0) < (scores.base.nll or 0) else "warning"


def table(scores: Scores) -> Table:
    marks = (("Base", scores.base), ("Adapter", scores.adapter))
    rows = [(name, _figure(own.loss, 4), _figure(own.nll, 4), _figure(own.perplexity, 2)) for name, own in marks if own]
    return Table((f"{plural(scores.tokens, 'token')}, on {scores.name}", "Loss", "NLL", "Perplexity"), rows)


def _figure(value: float | None, places: int) -> str:
    if value is None:
        return "–"
    return f"{value:,.{places}f}" if value < 1e9 else f"{value:.3g}"


def samples(scores: Scores) -> list[tuple[str, str]]:
    marks = (("Base", scores.base), ("Adapter", scores.adapter))
    said = [(name, own.sample) for name, own in marks if own and own.sample]
    return [("Prompt", scores.prompt), *said] if said else []
