"""`sweep`."""

from typing import Annotated, Any

import typer
from rich.console import Console

from weighbridge.app.cli import terminal
from weighbridge.app.cli.options import Device, Dtype, Json, parsed
from weighbridge.app.cli.outputs import Outputs, Replace, Report, Save
from weighbridge.app.cli.runner import attempt, fail, finish
from weighbridge.app.cli.terminal import findings, line, table
from weighbridge.app.present import sections, sweep_text
from weighbridge.app.present.command_lines import command_line
from weighbridge.app.state.sweep_record import SweepRecord
from weighbridge.app.storage import settings
from weighbridge.app.storage.saved_runs import SavedRun
from weighbridge.engine.api import requests
from weighbridge.engine.api.findings import Finding, has_error
from weighbridge.engine.api.results.sweep import Activation, Kernel, SweepReport
from weighbridge.engine.util import units


def _parse_counts(text: str) -> tuple[int, ...]:
    return tuple(units.parse_count(word) for word in text.replace(",", " ").split())


def sweep(
    model: Annotated[str | None, typer.Argument(metavar="[MODEL]", help="Take the shapes from this model.")] = None,
    kernel: Annotated[Kernel, typer.Option(help="The tiled MLP, or the fused loss.")] = "mlp",
    tokens: Annotated[int, parsed(units.parse_count, "N", "Batch × sequence length, such as 4096 or 16k.")] = 4096,
    hidden: Annotated[int | None, parsed(units.parse_count, "N", "The width; by default the model's, or 1024.")] = None,
    intermediate: Annotated[
        int | None, parsed(units.parse_count, "N", "The MLP's inner width; likewise, or 4096.")
    ] = None,
    vocabulary: Annotated[int | None, parsed(units.parse_count, "N", "The loss's classes; likewise, or 32000.")] = None,
    activation: Annotated[Activation | None, typer.Option(help="By default the model's, or silu.")] = None,
    dtype: Dtype = None,
    trained: Annotated[bool, typer.Option("--trained/--frozen", help="Whether the weights get gradients.")] = False,
    device: Device = "auto",
    chunks: Annotated[Any, parsed(_parse_counts, "N,N,…", "Chunk sizes; by default, powers of two.")] = None,
    repeats: Annotated[int, typer.Option(min=1, help="Rounds of timing.")] = 5,
    budget: Annotated[int | None, parsed(units.parse_size, "SIZE", "Recommend within this peak.")] = None,
    save: Save = None,
    report_file: Report = None,
    force: Replace = False,
    as_json: Json = False,
) -> None:
    """Measure a kernel's peak memory and speed against its chunk size."""
    request = requests.Sweep(
        tokens=tokens,
        path=model,
        kernel=kernel,
        hidden=hidden,
        intermediate=intermediate,
        vocabulary=vocabulary,
        activation=activation,
        dtype=dtype,
        trained=trained,
        device=device,
        chunks_tokens=chunks or (),
        repeats=repeats,
        budget_bytes=budget,
    )
    outputs, record = Outputs(report_file, force, save, checkpoints=[model]), SweepRecord()
    report = attempt(request, record.take)
    if isinstance(report, Finding):
        report = record.report(report) or fail(report, as_json=as_json)
    saved = SavedRun(command_line(request, settings.engine()) or "", sweep=report)
    finish(report, _show, as_json=as_json, unwritten=outputs.write([sections.run(saved)], saved))


def _show(console: Console, report: SweepReport) -> None:
    line(console, sweep_text.title(report.setup), "bold")
    table(console, *sweep_text.table(report), right=range(7))
    line(console)
    findings(console, report.findings)
    if has_error(report.findings):
        return
    verdict, reason = sweep_text.verdict(report)
    line(console, verdict, "bold" if report.recommended else "bold yellow")
    line(console, reason)
    if report.recommended:
        terminal.code(console, sweep_text.python(report.recommended))
