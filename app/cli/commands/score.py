"""`score`."""

from typing import Annotated

import typer
from rich.console import Console

from weighbridge.app.cli.options import PATH_HELP, Device, Json, parsed
from weighbridge.app.cli.outputs import Outputs, Replace, Report
from weighbridge.app.cli.runner import finish, run
from weighbridge.app.cli.terminal import findings, line, table
from weighbridge.app.present import score_text, sections
from weighbridge.engine.api import requests
from weighbridge.engine.api.findings import has_error
from weighbridge.engine.api.results.scoring import Scores
from weighbridge.engine.util import units


def score(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=PATH_HELP)],
    text: Annotated[
        str, typer.Option("--text", metavar="FILE", help="Plain text, or JSONL of texts or chat messages.")
    ],
    encoding: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The text file's encoding, such as cp1251 or shift_jis; detected by default."
        ),
    ] = None,
    adapter: Annotated[str | None, typer.Option("--adapter", metavar="ADAPTER", help="Score it with this too.")] = None,
    tokens: Annotated[int, parsed(units.parse_count, "N", "The longest sequence.")] = requests.DEFAULT_SCORE_TOKENS,
    most_tokens: Annotated[int, parsed(units.parse_count, "N", "How much of the text.")] = requests.DEFAULT_MOST_SCORED,
    label_smoothing: Annotated[float, typer.Option(min=0, max=0.99, help="For the loss; never for the nll.")] = 0.0,
    prompt: Annotated[str | None, typer.Option(help="For the samples; by default, the start of the text.")] = None,
    dtype: Annotated[
        str | None, parsed(units.parse_dtype, "bf16|fp16|fp32", "By default the model's, or fp32 on a CPU.")
    ] = None,
    device: Device = "auto",
    report_file: Report = None,
    force: Replace = False,
    as_json: Json = False,
) -> None:
    """Give a text's loss and a short greedy sample, for a model and with its adapter."""
    request = requests.Score(
        model, text, adapter, tokens, most_tokens, label_smoothing, prompt, dtype, device, encoding
    )
    outputs = Outputs(report_file, force, checkpoints=[model, adapter], text=text)
    scores = run(request, as_json=as_json)
    finish(scores, _show, as_json=as_json, unwritten=outputs.write([sections.scores(scores)]))


def _show(console: Console, scores: Scores) -> None:
    line(console, scores.verdict, "bold red" if has_error(scores.findings) else "bold")
    table(console, *score_text.table(scores), right=(1, 2, 3))
    line(console)
    for name, words in score_text.samples(scores):
        line(console, f"{name:<9}{words}")
    if scores.findings:
        line(console)
        findings(console, scores.findings)
