"""The `check` command, for one path or several."""

import shlex

import msgspec
import typer
from rich.console import Console

from weighbridge.app.cli.options import Json
from weighbridge.app.cli.outputs import Outputs, ReplaceFiles, Report
from weighbridge.app.cli.runner import exit_with_failure, exit_with_result, print_json, run_job
from weighbridge.app.cli.terminal import print_findings, print_line, print_table
from weighbridge.app.present import sections, text
from weighbridge.app.present.blocks import Section
from weighbridge.engine.api.findings import Finding, errors_in, has_error
from weighbridge.engine.api.requests import Check
from weighbridge.engine.api.results.adapters import Diagnosis
from weighbridge.engine.api.results.checkpoints import CheckReport
from weighbridge.engine.util.units import plural

_Outcome = tuple[str, CheckReport | Finding]
"""A path as it was typed, with its report or with the finding that kept it from being checked."""
_BAR_WIDTH = 24


def check(requests: list[Check], report: Report = None, force: ReplaceFiles = False, as_json: Json = False) -> None:
    """Check models and adapters: their structure, and every value."""
    outputs = Outputs(*requests, report=report, force=force)
    outcomes: list[_Outcome] = [(request.path, run_job(request)) for request in requests]
    write_failures = outputs.write(lambda: [_section(*outcome) for outcome in outcomes])
    match outcomes:
        case [(_, Finding() as finding)]:
            exit_with_failure(finding, *write_failures, as_json=as_json)
        case [(_, CheckReport() as result)]:
            exit_with_result(result, _print_report, as_json=as_json, write_failures=write_failures)
    if as_json:
        _print_many_as_json(outcomes, write_failures)
    else:
        _print_many(Console(), outcomes)
        print_findings(Console(stderr=True), write_failures)
    raise typer.Exit(int(has_error(write_failures) or any(has_error(_findings(result)) for _, result in outcomes)))


def _findings(result: CheckReport | Finding) -> tuple[Finding, ...]:
    return (result,) if isinstance(result, Finding) else result.findings


def _section(path: str, result: CheckReport | Finding) -> Section:
    return Section(path, [result]) if isinstance(result, Finding) else sections.check_report(result)


def _print_many_as_json(outcomes: list[_Outcome], write_failures: list[Finding]) -> None:
    reports = [
        {"path": path, "findings": [result]} if isinstance(result, Finding) else result for path, result in outcomes
    ]
    findings = [
        msgspec.to_builtins(finding) | {"path": path} for path, result in outcomes for finding in _findings(result)
    ]
    print_json({"findings": [*findings, *write_failures], "reports": reports})


def _print_many(console: Console, outcomes: list[_Outcome]) -> None:
    for path, result in outcomes:
        print_line(console, f"── {path}", "bold")
        if isinstance(result, Finding):
            print_findings(console, [result])
        else:
            _print_report(console, result)
        print_line(console)
    failed_count = sum(has_error(_findings(result)) for _, result in outcomes)
    summary = f"{failed_count:,} of {plural(len(outcomes), 'path')} failed."
    print_line(console, summary, "bold red" if failed_count else "green")


def _print_report(console: Console, report: CheckReport) -> None:
    if report.adapter:
        print_line(console, report.adapter.verdict, "bold")
        print_line(console)
    print_findings(console, report.findings)
    if report.non_finite:
        print_table(console, *text.non_finite_table(report))
    if report.adapter and report.adapter.steps:
        _print_training_run(console, report.adapter)
    if report.findings or (report.adapter and report.adapter.steps):
        print_line(console)
    if report.adapter and report.adapter.offered_base:
        flag = f"--base {shlex.quote(report.adapter.offered_base)}"
        print_line(console, f"The adapter's base model is on this machine. To check against it too, add: {flag}")
    if error_count := len(errors_in(report.findings)):
        print_line(console, f"{report.name}: {plural(error_count, 'error')}.", "bold red")
    else:
        print_line(console, f"{report.name}: {text.no_errors_summary(report)}", "green")


def _print_training_run(console: Console, diagnosis: Diagnosis) -> None:
    """Print the size of the update at each checkpoint of a run, with a bar, or the fault that the checkpoint has."""
    largest_norm = max(step.norm or 0 for step in diagnosis.steps if not step.fault) if diagnosis.last_sound else 0
    rows = []
    for step in diagnosis.steps:
        bar = step.fault or "█" * round(_BAR_WIDTH * (step.norm or 0) / (largest_norm or 1))
        remark = "  last healthy" if step.path == diagnosis.last_sound else ""
        rows.append((f"checkpoint-{step.step}", "–" if step.norm is None else f"{step.norm:.4g}", bar + remark))
    print_table(console, ("Checkpoint", "‖ΔW‖", ""), rows, right_aligned=(1,))
