"""The `spectrum`, `repair` and `merge` commands."""

from dataclasses import replace
from typing import Annotated

import typer
from rich.console import Console

from weighbridge.app.cli.options import Json
from weighbridge.app.cli.runner import exit_with_result, run_or_exit
from weighbridge.app.cli.terminal import print_findings, print_line, sparkline
from weighbridge.app.present import text
from weighbridge.engine.api.findings import has_error
from weighbridge.engine.api.requests import ComputeSpectrum, Merge, Repair
from weighbridge.engine.api.results.adapters import RepairReport, Spectrum

from .checkpoint_tables import print_written


def spectrum(request: ComputeSpectrum, as_json: Json = False) -> None:
    """Show the singular values and the effective rank of one module's update."""
    exit_with_result(run_or_exit(request, as_json=as_json), _print_spectrum, as_json=as_json)


def _print_spectrum(console: Console, result: Spectrum) -> None:
    print_line(console, result.module, "bold")
    print_line(console, f"  {text.spectrum_summary(result)}")
    values = result.singular_values
    print_line(console, f"  {values[0]:.3g} {sparkline(values)} {values[-1]:.3g}")


def repair(
    request: Repair,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the changes, and write nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Write a repaired copy of an adapter or a model, as safetensors, and check the copy."""
    repaired = run_or_exit(replace(request, target=None) if dry_run else request, as_json=as_json)
    exit_with_result(repaired, _print_repair, as_json=as_json)


def _print_repair(console: Console, result: RepairReport) -> None:
    for change in result.changes:
        kind, style = ("lossy ", "bold yellow") if change.lossy else ("change", "bold")
        print_line(console, f"{kind}  {change.code}", style)
        print_line(console, f"  {change.description}")
    print_findings(console, result.findings)
    if result.changes or result.findings:
        print_line(console)
    print_line(console, text.repair_summary(result), "bold red" if has_error(result.findings) else "green")
    if not (result.path or has_error(result.findings)):
        print_line(console, "This was a preview: nothing was written.", "italic")


def merge(request: Merge, as_json: Json = False) -> None:
    """Write the base model with an adapter merged in, in the same shards as the base model."""
    exit_with_result(run_or_exit(request, as_json=as_json), print_written, as_json=as_json)
