"""The `sample`, `inspect`, `load`, `stats`, `consolidate` and `diff` commands."""

from functools import partial
from typing import Annotated

import typer

from weighbridge.app.cli.options import Json
from weighbridge.app.cli.outputs import Outputs, ReplaceFiles, Report
from weighbridge.app.cli.runner import exit_with_result, run_or_exit
from weighbridge.app.present import sections
from weighbridge.engine.api.events import Event, TensorsCompared, TensorsListed
from weighbridge.engine.api.options import options_of
from weighbridge.engine.api.requests import Consolidate, DescribeTensor, Diff, Inspect, Load, SurveyLayers, WriteSample
from weighbridge.engine.api.results.analysis import TensorChange
from weighbridge.engine.api.results.checkpoints import TensorInfo

from . import checkpoint_tables as tables

_OptionalTensor = Annotated[
    str | None, typer.Argument(metavar="[TENSOR]", help=options_of(DescribeTensor)["tensor"].help)
]


def sample(request: WriteSample, as_json: Json = False) -> None:
    """Write a small sharded model, a text to score, a healthy adapter, a broken one, and a run that died."""
    exit_with_result(run_or_exit(request, as_json=as_json), tables.print_sample_paths, as_json=as_json)


def inspect(request: Inspect, as_json: Json = False) -> None:
    """List the shards and tensors of a model or an adapter, from the headers alone."""
    tensors: list[TensorInfo] = []

    def collect(event: Event) -> None:
        if isinstance(event, TensorsListed):
            tensors.extend(event.tensors)

    inspection = run_or_exit(request, as_json=as_json, on_event=collect)
    exit_with_result(inspection, partial(tables.print_inspection, tensors=tensors), as_json=as_json, tensors=tensors)


def load(request: Load, as_json: Json = False) -> None:
    """Load the weights onto a device in their stored dtype, to see whether they fit, and free them again."""
    exit_with_result(run_or_exit(request, as_json=as_json), tables.print_loaded, as_json=as_json)


def stats(request: SurveyLayers, tensor: _OptionalTensor = None, as_json: Json = False) -> None:
    """Show one tensor's statistics and histogram, or the whole model's norms and largest values by layer."""
    if tensor is None:
        exit_with_result(run_or_exit(request, as_json=as_json), tables.print_survey, as_json=as_json)
    statistics = run_or_exit(DescribeTensor(request.path, tensor), as_json=as_json)
    exit_with_result(statistics, tables.print_statistics, as_json=as_json)


def consolidate(request: Consolidate, as_json: Json = False) -> None:
    """Write any readable checkpoint as a safetensors folder that transformers loads."""
    exit_with_result(run_or_exit(request, as_json=as_json), tables.print_written, as_json=as_json)


def diff(request: Diff, report: Report = None, force: ReplaceFiles = False, as_json: Json = False) -> None:
    """Compare two checkpoints tensor by tensor, whatever their formats and shards."""
    outputs = Outputs(request, report=report, force=force)
    changes: list[TensorChange] = []

    def collect(event: Event) -> None:
        if isinstance(event, TensorsCompared):
            changes.extend(event.changes)

    difference = run_or_exit(request, as_json=as_json, on_event=collect)
    write_failures = outputs.write(lambda: [sections.difference(difference, changes)])
    print_result = partial(tables.print_difference, changes=changes)
    exit_with_result(difference, print_result, as_json=as_json, write_failures=write_failures, tensors=changes)
