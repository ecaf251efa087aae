"""The `fit` command."""

import sys
from dataclasses import replace
from functools import partial
from typing import Annotated

import typer

from weighbridge.app.cli.options import Json
from weighbridge.app.cli.outputs import Outputs, ReplaceFiles, Report, Save
from weighbridge.app.cli.runner import exit_with_result, run_job, run_or_exit
from weighbridge.app.present import fit_text, sections
from weighbridge.app.present.command_lines import command_line
from weighbridge.app.state.measure import MeasureRecord
from weighbridge.app.storage import settings
from weighbridge.engine.api.requests import Fit, Measure

from .fit_output import print_plan


def fit(
    request: Fit,
    measure_request: Measure,
    measure: Annotated[bool, typer.Option("--measure", help="Also run real steps, stock and tiled.")] = False,
    save: Save = None,
    report: Report = None,
    force: ReplaceFiles = False,
    as_json: Json = False,
) -> None:
    """Predict a training step's memory, for the stock model and for the tiled one that `patch` makes."""
    if save and not measure:
        raise typer.BadParameter("--save saves measurements: add --measure, or write the plan with --report.")
    outputs = Outputs(request, report=report, save=save, force=force)
    plan = run_or_exit(request, as_json=as_json)
    if not measure:
        write_failures = outputs.write(lambda: [sections.plan(plan)])
        exit_with_result(plan, print_plan, as_json=as_json, write_failures=write_failures)

    record = _measure(measure_request)
    plan = replace(plan, findings=(*record.failures, *plan.findings))
    results = record.results(command_line(replace(measure_request, run_anyway=False), settings.engine()) or "")
    write_failures = outputs.write(
        lambda: [sections.plan(plan), *([sections.saved_results(results)] if results.measured else [])], results
    )
    exit_with_result(
        plan,
        partial(print_plan, measurements=results.measured),
        as_json=as_json,
        write_failures=write_failures,
        measured={"tiled" if measurement.tiled else "stock": measurement for measurement in results.measured},
    )


def _measure(request: Measure) -> MeasureRecord:
    """Measure the stock and the tiled step. At a terminal, ask whether to run one that is predicted not to fit."""
    record = MeasureRecord(request)
    while record.next_request:
        record.finish_step(run_job(record.next_request, record.add_event))
        if record.skipped:
            record.answer(
                run_anyway=sys.stdin.isatty() and typer.confirm(fit_text.run_anyway_question(record.skipped), err=True)
            )
    return record
