"""The `score` command."""

from typing import Annotated

import typer
from rich.console import Console

from weighbridge.app.cli.options import Json
from weighbridge.app.cli.outputs import Outputs, ReplaceFiles, Report
from weighbridge.app.cli.runner import exit_with_failure, exit_with_result, run_job, run_or_exit
from weighbridge.app.cli.terminal import print_findings, print_line, print_table
from weighbridge.app.present import score_text, sections
from weighbridge.app.state.run_scores import RunComparison
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding, has_error
from weighbridge.engine.api.requests import Score, ScoreRun
from weighbridge.engine.api.results.scoring import RunScores, Scores

Compare = Annotated[
    bool,
    typer.Option(
        "--compare",
        help="Score every checkpoint of the training run given as --adapter, and name the best. This is the default "
        "for a run without a final adapter.",
    ),
]


def score(
    request: Score, compare: Compare = False, report: Report = None, force: ReplaceFiles = False, as_json: Json = False
) -> None:
    """Compute a model's loss on a text and a short greedy sample, without and with an adapter. Or compare a run."""
    outputs = Outputs(request, report=report, force=force)
    scores = None if compare else run_job(request)
    if isinstance(scores, Scores):
        write_failures = outputs.write(lambda: [sections.scores(scores)])
        exit_with_result(scores, _print_scores, as_json=as_json, write_failures=write_failures)
    if isinstance(scores, Finding) and scores.code is not Code.TRAINING_RUN:
        exit_with_failure(scores, as_json=as_json)
    compared = _compare(ScoreRun(**vars(request)), as_json=as_json)
    write_failures = outputs.write(lambda: [sections.run_scores(compared)])
    exit_with_result(compared, _print_run_scores, as_json=as_json, write_failures=write_failures)


def _compare(request: ScoreRun, *, as_json: bool) -> RunScores:
    """Compare a run's checkpoints. If that is interrupted or fails, print those that were scored before exiting."""
    comparison = RunComparison()
    try:
        return run_or_exit(request, as_json=as_json, on_event=comparison.add_event)
    except typer.Exit:
        if comparison.scores and not as_json:
            _print_run_scores(Console(), comparison.scores)
        raise


def _print_run_scores(console: Console, scores: RunScores) -> None:
    print_line(console, scores.verdict, "bold red" if has_error(scores.findings) else "bold")
    print_line(console, f"Scored on {score_text.run_caption(scores)}.")
    table = score_text.run_table(scores)
    print_table(console, *table, right_aligned=range(1, len(table.headers) - 1))
    if scores.findings:
        print_line(console)
        print_findings(console, scores.findings)


def _print_scores(console: Console, scores: Scores) -> None:
    print_line(console, scores.verdict, "bold red" if has_error(scores.findings) else "bold")
    print_table(console, *score_text.table(scores), right_aligned=(1, 2, 3))
    print_line(console)
    for label, sample in score_text.samples(scores):
        print_line(console, f"{label:<9}{sample}")
    if scores.findings:
        print_line(console)
        print_findings(console, scores.findings)
