"""The `fit` command."""

import sys
from dataclasses import replace
from functools import partial
from typing import Annotated

import typer
from rich.console import Console

from weighbridge.app.cli.options import Json, typer_parser
from weighbridge.app.cli.outputs import Outputs, ReplaceFiles, Report, Save
from weighbridge.app.cli.runner import exit_with_result, run_job, run_or_exit
from weighbridge.app.cli.terminal import print_code, print_findings, print_line, print_table
from weighbridge.app.present import cards, fit_text, sections
from weighbridge.app.present.command_lines import command_line
from weighbridge.app.storage import settings
from weighbridge.app.storage.saved_runs import SavedRun
from weighbridge.engine.api.errors import WorkerDied
from weighbridge.engine.api.events import Event, StepBegun
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Fit, Measure
from weighbridge.engine.api.results.training import Measurement, Plan
from weighbridge.engine.util.units import format_count


def _card_completions() -> list[str]:
    return [name.replace(" ", "-") for name in cards.memory_bytes()]


_CardBytes = Annotated[
    int | None,
    typer.Option(
        "--card",
        parser=typer_parser(cards.parse_card),
        metavar="NAME",
        help="Use this GPU's memory as the budget: 4090, H100, A100-80GB.",
        autocompletion=_card_completions,
    ),
]


def fit(
    request: Fit,
    measure_request: Measure,
    card_bytes: _CardBytes = None,
    measure: Annotated[bool, typer.Option("--measure", help="Also run real steps, stock and tiled.")] = False,
    save: Save = None,
    report: Report = None,
    force: ReplaceFiles = False,
    as_json: Json = False,
) -> None:
    """Predict a training step's memory, for the stock model and for the tiled one that `patch` makes."""
    if request.budget_bytes and card_bytes:
        raise typer.BadParameter("Give --budget or --card, not both.")
    if save and not measure:
        raise typer.BadParameter("--save saves measurements: add --measure, or write the plan with --report.")
    if card_bytes:
        request = replace(
            request, budget_bytes=card_bytes, device="cuda" if request.device == "auto" else request.device
        )
    outputs = Outputs(request, report=report, save=save, force=force)
    plan = run_or_exit(request, as_json=as_json)
    if not measure:
        write_failures = outputs.write(lambda: [sections.plan(plan)])
        exit_with_result(plan, _print_plan, as_json=as_json, write_failures=write_failures)

    outcomes = [_measure(replace(measure_request, tiled=tiled)) for tiled in (False, True)]
    measurements = tuple(outcome for outcome in outcomes if isinstance(outcome, Measurement))
    failures = dict.fromkeys(outcome for outcome in outcomes if isinstance(outcome, Finding))
    plan = replace(plan, findings=(*failures, *plan.findings))
    command = command_line(replace(measure_request, insist=False), settings.engine()) or ""
    results = SavedRun(command, measured=measurements)
    write_failures = outputs.write(
        lambda: [sections.plan(plan), *([sections.run(results)] if measurements else [])], results
    )
    exit_with_result(
        plan,
        partial(_print_plan, measurements=measurements),
        as_json=as_json,
        write_failures=write_failures,
        measured={"tiled" if measurement.tiled else "stock": measurement for measurement in measurements},
    )


def _measure(request: Measure) -> Measurement | Finding:
    """Measure one step. If it is predicted not to fit, ask the user at a terminal whether to run it anyway."""
    unfinished: list[Measurement] = []

    def collect(event: Event) -> None:
        if isinstance(event, StepBegun):
            unfinished.append(event.unfinished)

    outcome = run_job(request, collect)
    if isinstance(outcome, Finding):
        return unfinished[0] if unfinished and WorkerDied.ran_out_of_memory(outcome) else outcome
    if outcome.outcome == "skipped" and sys.stdin.isatty() and typer.confirm(fit_text.question(outcome), err=True):
        return _measure(replace(request, insist=True))
    return outcome


def _print_plan(console: Console, plan: Plan, measurements: tuple[Measurement, ...] = ()) -> None:
    sizes = f"{format_count(plan.parameters)} parameters, {format_count(plan.trained_parameters)} trained"
    print_line(console, f"{plan.name}: {sizes}", "bold")
    print_line(console, plan.description)
    print_table(console, *fit_text.table(plan), right_aligned=(1, 2))
    print_line(console)
    print_line(console, plan.evidence, "italic")
    if measurements:
        table = fit_text.measured_table(f"Measured on {measurements[0].device.id}", fit_text.by_name(measurements))
        print_table(console, *table, right_aligned=(1, 2))
        for measurement in measurements:
            if measurement.outcome == "skipped":
                print_line(console, f"{fit_text.shortage(measurement)} To try it anyway, add --yes.", "yellow")
    if plan.findings:
        print_line(console)
        print_findings(console, plan.findings)
    if plan.advice:
        print_line(console)
        print_line(console, plan.advice.words, "bold green")
        print_code(console, plan.advice.python)
