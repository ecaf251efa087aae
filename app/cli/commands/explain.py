"""The `explain` command."""

import sys
from collections import deque
from dataclasses import replace
from functools import partial
from typing import Any

from rich.console import Console

from weighbridge.app.cli.options import Json
from weighbridge.app.cli.outputs import Outputs, ReplaceFiles, Report
from weighbridge.app.cli.runner import exit_with_result, run_or_exit
from weighbridge.app.cli.terminal import print_findings, print_line, print_table
from weighbridge.app.present import explain_text
from weighbridge.engine.api.events import Event, StepsRead
from weighbridge.engine.api.requests import Explain
from weighbridge.engine.api.results.monitoring import Explanation, StepColumns

_MAX_PIPED_MIB = 16
_VERDICT_STYLES = {"error": "bold red", "warning": "bold yellow", "ok": "bold"}


def explain(request: Explain, report: Report = None, force: ReplaceFiles = False, as_json: Json = False) -> None:
    """Say why a run died, from its recording, a CUDA memory snapshot, or a log."""
    outputs = Outputs(request, report=report, force=force)
    if request.path == "-":
        request = replace(request, path="standard input", text=_end_of_standard_input())
    batches: deque[StepColumns] = deque(maxlen=None if as_json else 2)  # Two always hold the steps that are printed.

    def collect(event: Event) -> None:
        if isinstance(event, StepsRead):
            batches.append(event.steps)

    explanation = run_or_exit(request, as_json=as_json, on_event=collect)
    steps = [row for batch in batches for row in explain_text.step_rows(batch)]
    write_failures = outputs.write(lambda: [explain_text.section(explanation, steps)])
    print_result = partial(_print_explanation, steps=steps)
    exit_with_result(explanation, print_result, as_json=as_json, write_failures=write_failures, steps=steps)


def _end_of_standard_input() -> str:
    """Read standard input, and return its last megabytes, where a run's death is."""
    if not sys.stdin:
        return ""
    if sys.stdin.isatty():
        print("Paste the log, and then press Ctrl+D (Ctrl+Z and Enter on Windows).", file=sys.stderr)
    pieces = deque(iter(partial(sys.stdin.buffer.read, 1 << 20), b""), maxlen=_MAX_PIPED_MIB)
    return b"".join(pieces).decode(errors="replace")


def _print_explanation(console: Console, explanation: Explanation, steps: list[dict[str, Any]]) -> None:
    print_line(console, explanation.verdict, _VERDICT_STYLES[explain_text.severity(explanation)])
    if explanation.findings:
        print_line(console)
        print_findings(console, explanation.findings)
    for table in explain_text.tables(explanation, steps):
        print_table(console, *table, right_aligned=range(1, len(table.headers)))
