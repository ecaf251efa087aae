"""Text and tables for scores, shared by the window, the command line and reports."""

from weighbridge.engine.api.findings import has_error
from weighbridge.engine.api.results.scoring import ModelScores, Scores
from weighbridge.engine.util.units import plural

from .blocks import Table


def severity(scores: Scores) -> str:
    """Return the severity in which to show the verdict. It is "ok" if the adapter lowers the NLL."""
    if has_error(scores.findings):
        return "error"
    if scores.adapter is None:
        return "note"
    return "ok" if (scores.adapter.nll or 0) < (scores.base.nll or 0) else "warning"


def table(scores: Scores) -> Table:
    """Return the loss, NLL and perplexity, with a row for the base model and one for any adapter."""
    rows = [
        (label, _format_score(model.loss, 4), _format_score(model.nll, 4), _format_score(model.perplexity, 2))
        for label, model in _by_label(scores).items()
    ]
    return Table((f"{plural(scores.tokens, 'token')}, on {scores.name}", "Loss", "NLL", "Perplexity"), rows)


def samples(scores: Scores) -> list[tuple[str, str]]:
    """Return the prompt and each generated sample with their labels, or nothing if there are no samples."""
    generated = [(label, model.sample) for label, model in _by_label(scores).items() if model.sample]
    return [("Prompt", scores.prompt), *generated] if generated else []


def _by_label(scores: Scores) -> dict[str, ModelScores]:
    return {"Base": scores.base} | ({"Adapter": scores.adapter} if scores.adapter else {})


def _format_score(value: float | None, decimals: int) -> str:
    if value is None:
        return "–"
    return f"{value:,.{decimals}f}" if value < 1e9 else f"{value:.3g}"
