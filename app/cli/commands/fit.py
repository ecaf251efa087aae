"""The `fit` command."""

import sys
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, TypeVar

import typer

from weighbridge.app.cli.options import Json, TypedOptions
from weighbridge.app.cli.outputs import Outputs, ReplaceFiles, Report, Save
from weighbridge.app.cli.runner import exit_with_result, run_job, run_or_exit
from weighbridge.app.present import fit_text, sections
from weighbridge.app.present.command_lines import command_line
from weighbridge.app.state.measure import MeasureRecord, as_planned
from weighbridge.app.storage import settings
from weighbridge.engine.api.options import options_of
from weighbridge.engine.api.paths import is_training_config
from weighbridge.engine.api.requests import MAX_SEQUENCE_TOKENS, Fit, Measure, ReadTrainingConfig
from weighbridge.engine.api.results.training_config import TrainingConfig

from .fit_output import print_plan

_Step = TypeVar("_Step", Fit, Measure)


def fit(
    context: typer.Context,
    typed: Annotated[dict[str, Any], TypedOptions((Fit, Measure), optional=("tokens",))],
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="The model, in place of a training config's own.")
    ] = None,
    measure: Annotated[bool, typer.Option("--measure", help="Also run real steps, stock and tiled.")] = False,
    save: Save = None,
    report: Report = None,
    force: ReplaceFiles = False,
    as_json: Json = False,
) -> None:
    """Predict a training run's memory, for the stock model and for the tiled one that `patch` makes."""
    if save and not measure:
        raise typer.BadParameter("--save needs --measure, since it saves measurements. To save a plan, use --report.")
    reading = ReadTrainingConfig(typed["path"], model)
    config = run_or_exit(reading, as_json=as_json) if is_training_config(reading.path) else None
    config = None if config and config.is_model else config
    options = _options(context, typed, config, model)
    request = replace(_request(Fit, options), training_config=config.file if config else None)
    outputs = Outputs(reading, request, report=report, save=save, force=force)
    plan = run_or_exit(request, as_json=as_json)
    if not measure:
        write_failures = outputs.write(lambda: [sections.plan(plan)])
        exit_with_result(plan, print_plan, as_json=as_json, write_failures=write_failures)

    measure_request = as_planned(_request(Measure, options), plan)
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


def _options(
    context: typer.Context, typed: dict[str, Any], config: TrainingConfig | None, model: str | None
) -> dict[str, Any]:
    """Return the options for `fit`: the training config's settings, if any, overridden by the command line's.

    Exit with a usage error if the model or the sequence length is missing, or if --model is given without a config.
    """
    options = typed
    if config:
        flags = {name: value for name, value in typed.items() if name != "path"}
        options = config.overridden(flags | ({"path": model} if model else {}))
    elif model:
        context.fail("--model goes with a training config. Without one, give the model as the first argument.")
    if "path" not in options:
        context.fail("Missing option '--model'. The training config names no model.")
    if "tokens" not in options and not options.get("data"):
        context.fail(f"Missing option '--tokens'.{' The training config sets no length.' if config else ''}")
    return {"tokens": MAX_SEQUENCE_TOKENS} | options


def _request(request_type: type[_Step], options: dict[str, Any]) -> _Step:
    return request_type(**{name: value for name, value in options.items() if name in options_of(request_type)})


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
