"""The `score` command."""

from rich.console import Console

from weighbridge.app.cli.options import Json
from weighbridge.app.cli.outputs import Outputs, ReplaceFiles, Report
from weighbridge.app.cli.runner import exit_with_result, run_or_exit
from weighbridge.app.cli.terminal import print_findings, print_line, print_table
from weighbridge.app.present import score_text, sections
from weighbridge.engine.api.findings import has_error
from weighbridge.engine.api.requests import Score
from weighbridge.engine.api.results.scoring import Scores


def score(request: Score, report: Report = None, force: ReplaceFiles = False, as_json: Json = False) -> None:
    """Compute a model's loss on a text and generate a short greedy sample, without and with an adapter."""
    outputs = Outputs(request, report=report, force=force)
    scores = run_or_exit(request, as_json=as_json)
    write_failures = outputs.write(lambda: [sections.scores(scores)])
    exit_with_result(scores, _print_scores, as_json=as_json, write_failures=write_failures)


def _print_scores(console: Console, scores: Scores) -> None:
    print_line(console, scores.verdict, "bold red" if has_error(scores.findings) else "bold")
    print_table(console, *score_text.table(scores), right_aligned=(1, 2, 3))
    print_line(console)
    for label, sample in score_text.samples(scores):
        print_line(console, f"{label:<9}{sample}")
    if scores.findings:
        print_line(console)
        print_findings(console, scores.findings)
