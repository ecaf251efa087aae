"""Text and tables for scores, shared by the window, the command line and reports."""

from weighbridge.engine.api.findings import has_error
from weighbridge.engine.api.results.scoring import CheckpointScores, ModelScores, RunScores, Scores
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


def run_severity(scores: RunScores) -> str:
    """Return the severity in which to show a comparison's verdict. It is "ok" if a checkpoint beats the base model."""
    if has_error(scores.findings):
        return "error"
    if len(scores.checkpoints) < scores.checkpoint_count:
        return "note"
    return "ok" if scores.best else "warning"


def run_caption(scores: RunScores) -> str:
    """Say what a comparison was made on."""
    return f"{plural(scores.tokens, 'token')} of {scores.text}, with the base {scores.name}"


def run_table(scores: RunScores) -> Table:
    """Return a row for the base model and for each checkpoint. The NLL has a column only if the loss is smoothed."""
    is_smoothed = scores.base.loss != scores.base.nll

    def figures(model: ModelScores | CheckpointScores) -> tuple[str, ...]:
        losses = (model.loss, model.nll) if is_smoothed else (model.loss,)
        return *(_format_score(loss, 4) for loss in losses), _format_score(model.perplexity, 2)

    rows = [(each.name, *figures(each), run_remark(scores, each)) for each in scores.checkpoints]
    headers = ("Checkpoint", "Loss", *(["NLL"] if is_smoothed else []), "Perplexity", "")
    return Table(headers, [("base model", *figures(scores.base), ""), *rows])


def run_remark(scores: RunScores, checkpoint: CheckpointScores) -> str:
    """Return the words that mark a checkpoint as the best or as skipped, if it is either."""
    if checkpoint.skipped:
        return f"skipped: {checkpoint.skipped.code}"
    return "best" if checkpoint == scores.best else ""


def _by_label(scores: Scores) -> dict[str, ModelScores]:
    return {"Base": scores.base} | ({"Adapter": scores.adapter} if scores.adapter else {})


def _format_score(value: float | None, decimals: int) -> str:
    if value is None:
        return "–"
    return f"{value:,.{decimals}f}" if value < 1e9 else f"{value:.3g}"
