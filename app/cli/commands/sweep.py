"""The `sweep` command."""

from rich.console import Console

from weighbridge.app.cli.options import Json
from weighbridge.app.cli.outputs import Outputs, ReplaceFiles, Report, Save
from weighbridge.app.cli.runner import exit_with_failure, exit_with_result, run_job
from weighbridge.app.cli.terminal import print_code, print_findings, print_line, print_table
from weighbridge.app.present import sections, sweep_text
from weighbridge.app.present.command_lines import command_line
from weighbridge.app.state.sweep import SweepRecord
from weighbridge.app.storage import settings
from weighbridge.app.storage.saved_results import SavedResults
from weighbridge.engine.api.findings import Finding, has_error
from weighbridge.engine.api.requests import Sweep
from weighbridge.engine.api.results.sweep import SweepReport


def sweep(
    request: Sweep, save: Save = None, report: Report = None, force: ReplaceFiles = False, as_json: Json = False
) -> None:
    """Measure a kernel's peak memory and speed at several chunk sizes."""
    outputs, record = Outputs(request, report=report, save=save, force=force), SweepRecord()
    result = run_job(request, record.add_event)
    if isinstance(result, Finding):
        result = record.partial_report(result) or exit_with_failure(result, as_json=as_json)
    saved = SavedResults(command_line(request, settings.engine()) or "", sweep=result)
    write_failures = outputs.write(lambda: [sections.saved_results(saved)], saved)
    exit_with_result(result, _print_report, as_json=as_json, write_failures=write_failures)


def _print_report(console: Console, report: SweepReport) -> None:
    print_line(console, sweep_text.title(report.setup), "bold")
    print_table(console, *sweep_text.table(report), right_aligned=range(7))
    print_line(console)
    print_findings(console, report.findings)
    if has_error(report.findings):
        return
    advice, reason = sweep_text.verdict(report)
    print_line(console, advice, "bold" if report.recommended else "bold yellow")
    print_line(console, reason)
    if report.recommended:
        print_code(console, sweep_text.python_snippet(report.recommended))
