"""`check`, on one path or on many."""

import shlex
from typing import Annotated

import msgspec
import typer
from rich.console import Console

from weighbridge.app.cli import terminal
from weighbridge.app.cli.options import PATH_HELP, AgainstConfig, Base, Json, RuntimeName, parsed
from weighbridge.app.cli.outputs import Outputs, Replace, Report
from weighbridge.app.cli.runner import attempt_each, fail, finish, print_json
from weighbridge.app.cli.terminal import line, table
from weighbridge.app.present import sections, text
from weighbridge.app.present.blocks import Section
from weighbridge.engine.api import requests
from weighbridge.engine.api.findings import Finding, errors_in, has_error
from weighbridge.engine.api.results.adapters import Diagnosis
from weighbridge.engine.api.results.checkpoints import CheckReport
from weighbridge.engine.util import units


def check(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help=f"{PATH_HELP} Or a training run's folder.")],
    base: Base = None,
    runtime: RuntimeName = None,
    dtype: Annotated[
        str | None, parsed(units.parse_dtype, "bf16|fp16|fp32", "What an adapter is served in; by default its base's.")
    ] = None,
    checksums: Annotated[bool, typer.Option("--checksums", help="Verify those that came with the download.")] = False,
    against_config: AgainstConfig = True,
    report_file: Report = None,
    force: Replace = False,
    as_json: Json = False,
) -> None:
    """Check models and adapters: their structure, and every value."""
    outputs = Outputs(report_file, force, checkpoints=[*paths, base])
    endings = attempt_each([requests.Check(path, against_config, checksums, base, runtime, dtype) for path in paths])
    unwritten = outputs.write(
        Section(path, [each]) if isinstance(each, Finding) else sections.checked(each)
        for path, each in zip(paths, endings, strict=True)
    )
    match endings:
        case [Finding() as finding]:
            fail(finding, as_json=as_json)
        case [CheckReport() as report]:
            finish(report, _show, as_json=as_json, unwritten=unwritten)
    found = [(each,) if isinstance(each, Finding) else each.findings for each in endings]
    if as_json:
        reports = [
            {"path": path, "findings": own} if isinstance(each, Finding) else each
            for path, each, own in zip(paths, endings, found, strict=True)
        ]
        flat = [msgspec.to_builtins(f) | {"path": path} for path, own in zip(paths, found, strict=True) for f in own]
        print_json({"findings": [*flat, *unwritten], "reports": reports})
    else:
        _show_many(Console(), paths, endings)
        terminal.findings(Console(stderr=True), unwritten)
    raise typer.Exit(int(any(map(has_error, (*found, unwritten)))))


def _show_many(console: Console, paths: list[str], endings: list[CheckReport | Finding]) -> None:
    for path, ending in zip(paths, endings, strict=True):
        line(console, f"── {path}", "bold")
        if isinstance(ending, Finding):
            terminal.findings(console, [ending])
        else:
            _show(console, ending)
        line(console)
    failed = sum(isinstance(each, Finding) or has_error(each.findings) for each in endings)
    line(console, f"{failed:,} of {units.plural(len(paths), 'path')} failed.", "bold red" if failed else "green")


def _show(console: Console, report: CheckReport) -> None:
    if report.adapter:
        line(console, report.adapter.verdict, "bold")
        line(console)
    terminal.findings(console, report.findings)
    if report.non_finite:
        table(console, *text.bad_tensors(report))
    if report.adapter and report.adapter.steps:
        _show_run(console, report.adapter)
    if report.findings or (report.adapter and report.adapter.steps):
        line(console)
    if report.adapter and report.adapter.offered_base:
        line(console, f"Its base is here. To check more, add: --base {shlex.quote(report.adapter.offered_base)}")
    if errors := len(errors_in(report.findings)):
        line(console, f"{report.name}: {units.plural(errors, 'error')}.", "bold red")
    else:
        line(console, f"{report.name}: {text.all_clear(report)}", "green")


def _show_run(console: Console, diagnosis: Diagnosis) -> None:
    top = max(step.norm or 0 for step in diagnosis.steps if not step.fault) if diagnosis.last_sound else 0
    rows = []
    for step in diagnosis.steps:
        bar = step.fault or "█" * round(24 * (step.norm or 0) / (top or 1))
        remark = "  last sound" if step.path == diagnosis.last_sound else ""
        rows.append((f"checkpoint-{step.step}", "–" if step.norm is None else f"{step.norm:.4g}", bar + remark))
    table(console, ("Checkpoint", "‖ΔW‖", ""), rows, right=(1,))
