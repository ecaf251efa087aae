"""`sweep`."""

from typing import Annotated, Any

import typer
from rich.console import Console

from ...engine import requests, units
from ...engine.findings import Finding, has_error
from ...engine.recommend import IMPORT_LINE, why_none
from ...engine.results import Activation, Kernel, SweepPoint, SweepReport
from ...engine.units import format_size, plural
from .. import text
from ..sweep_record import SweepRecord
from .options import Dtype, Json, parsed
from .runner import attempt, fail, finish
from .terminal import findings, line, table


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
    device: Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    chunks: Annotated[Any, parsed(_parse_counts, "N,N,…", "Chunk sizes; by default, powers of two.")] = None,
    repeats: Annotated[int, typer.Option(min=1, help="Rounds of timing.")] = 5,
    budget: Annotated[int | None, parsed(units.parse_size, "SIZE", "Recommend within this peak.")] = None,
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
    record = SweepRecord()
    report = attempt(request, record.take)
    if isinstance(report, Finding):
        report = record.cut_short_by(report) or fail(report, as_json=as_json)
    finish(report, _show, as_json=as_json)


def _show(console: Console, report: SweepReport) -> None:
    setup, baseline, advice = report.setup, report.baseline, report.recommended

    def row(point: SweepPoint) -> tuple[str, ...]:
        chunk = f"{point.chunk_tokens:,}" if point.chunk_tokens else "untiled"
        if not (point.peak_bytes and point.seconds and point.seconds_min and point.seconds_max):
            return chunk, "–", format_size(point.predicted_bytes), "–", "", "", "", "out of memory"
        notes = {
            "recommended": advice is not None and advice.chunk_tokens == point.chunk_tokens,
            "auto": point.chunk_tokens == setup.auto_chunk_tokens,
            "over budget": report.budget_bytes is not None and point.peak_bytes > report.budget_bytes,
        }
        return (
            chunk,
            format_size(point.peak_bytes),
            format_size(point.predicted_bytes),
            f"{setup.tokens / point.seconds:,.0f}",
            f"±{(point.seconds_max - point.seconds_min) / point.seconds / 2:.0%}",
            f"{point.peak_bytes / baseline.peak_bytes:.2f}×" if baseline.peak_bytes else "",
            f"{baseline.seconds / point.seconds:.2f}×" if baseline.seconds else "",
            ", ".join(note for note, applies in notes.items() if applies),
        )

    line(console, text.sweep_title(setup), "bold")
    headers = ("Chunk", "Peak", "Predicted", "Tokens/s", "Spread", "Memory", "Speed", "")
    table(console, headers, map(row, (baseline, *report.points)), right=range(7))
    line(console)
    findings(console, report.findings)
    if has_error(report.findings):
        return
    if advice is None:
        line(console, why_none(baseline, report.budget_bytes), "bold yellow")
        return
    chosen = next(point for point in report.points if point.chunk_tokens == advice.chunk_tokens)
    line(console, f"Use chunks of {plural(advice.chunk_tokens, 'token')}: {text.against_untiled(chosen, baseline)}.")
    line(console, advice.reason)
    line(console)
    line(console, f"    {IMPORT_LINE}", "cyan")
    line(console, f"    {advice.python}", "cyan")
