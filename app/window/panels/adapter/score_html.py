"""The paragraphs of HTML in which the Score tab gives the details of a result."""

from weighbridge.app.present import score_text
from weighbridge.app.present.text import escape_html
from weighbridge.app.window.widgets.rich_text import table_html
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.scoring import RunScores, Scores


def findings(scores: Scores | RunScores) -> list[Finding]:
    """Return the findings that do not repeat the verdict."""
    return [finding for finding in scores.findings if finding.message != scores.verdict]


def details(scores: Scores) -> list[str]:
    """Return an adapter's table of scores, and the samples."""
    samples = [
        f"<b>{name}</b>&nbsp; {escape_html(sample.replace(chr(10), ' ↵ '))}"
        for name, sample in score_text.samples(scores)
    ]
    return [table_html(score_text.table(scores)), *samples]


def run_details(scores: RunScores) -> list[str]:
    """Return what a run's checkpoints were compared on, and their table."""
    table = score_text.run_table(scores)
    best = [scores.best.name] if scores.best else []
    rows = table_html(table, text_columns=[len(table.headers) - 1], bold_labels=best)
    return [f"<span class='muted'>Scored on {escape_html(score_text.run_caption(scores))}.</span>{rows}"]


def earlier(scores: Scores | None, compared: RunScores | None) -> list[str]:
    """Return what is still known after a job has failed or has been cancelled."""
    if scores:
        table = table_html(score_text.table(scores))
        return [f"<span class='muted'>The earlier result:</span> {escape_html(scores.verdict)}{table}"]
    return run_details(compared) if compared else []
