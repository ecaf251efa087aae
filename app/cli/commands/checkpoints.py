"""`sample`, `inspect`, `load`, `stats`, `consolidate` and `diff`."""

from functools import partial
from typing import Annotated

import typer

from weighbridge.app.cli.options import PATH_HELP, AgainstConfig, Device, Force, Json, PathArgument, Target, parsed
from weighbridge.app.cli.outputs import Outputs, Replace, Report
from weighbridge.app.cli.runner import finish, run
from weighbridge.app.present import sections
from weighbridge.engine.api import requests
from weighbridge.engine.api.events import Event, TensorsCompared, TensorsListed
from weighbridge.engine.api.results.analysis import TensorChange
from weighbridge.engine.api.results.checkpoints import TensorInfo
from weighbridge.engine.util import units

from . import checkpoint_tables as tables


def sample(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="Where to write it.")],
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier sample.")] = False,
    as_json: Json = False,
) -> None:
    """Write a small sharded model, with a text to score, and a sound and a broken adapter."""
    finish(run(requests.WriteSample(folder, force), as_json=as_json), tables.sample, as_json=as_json)


def inspect(path: PathArgument, as_json: Json = False) -> None:
    """List the parts and tensors of a model or an adapter, from headers alone."""
    tensors: list[TensorInfo] = []

    def collect(event: Event) -> None:
        if isinstance(event, TensorsListed):
            tensors.extend(event.tensors)

    inspection = run(requests.Inspect(path), as_json=as_json, on_event=collect)
    finish(inspection, partial(tables.inspection, tensors=tensors), as_json=as_json, tensors=tensors)


def load(
    path: PathArgument,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Read the weights onto a device as they are stored, to see that they fit, and free them again."""
    finish(run(requests.Load(path, device), as_json=as_json), tables.resident, as_json=as_json)


def stats(
    path: PathArgument,
    tensor: Annotated[str | None, typer.Argument(metavar="[TENSOR]", help="A name that `inspect` lists.")] = None,
    as_json: Json = False,
) -> None:
    """Show one tensor's figures and histogram, or the whole model's norms and largest values by layer."""
    if tensor is None:
        finish(run(requests.Survey(path), as_json=as_json), tables.survey, as_json=as_json)
    finish(run(requests.Describe(path, tensor), as_json=as_json), tables.statistics, as_json=as_json)


def consolidate(
    path: PathArgument,
    target: Target,
    shard_size: Annotated[
        int | None, parsed(units.parse_size, "SIZE", "The most in one file; by default 5 GB.")
    ] = None,
    dtype: Annotated[
        str | None, parsed(units.parse_dtype, "bf16|fp16|fp32", "By default as stored, and fp16 for quantised tensors.")
    ] = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change the config: rope_theta=1e6.")
    ] = None,
    force: Force = False,
    against_config: AgainstConfig = True,
    as_json: Json = False,
) -> None:
    """Write any readable set as a safetensors folder that transformers loads."""
    shard_bytes = shard_size or requests.DEFAULT_SHARD_BYTES
    request = requests.Consolidate(path, target, shard_bytes, dtype, tuple(overrides or ()), force, against_config)
    finish(run(request, as_json=as_json), tables.written, as_json=as_json)


def diff(
    a: Annotated[str, typer.Argument(metavar="A", help=PATH_HELP)],
    b: Annotated[str, typer.Argument(metavar="B", help="Likewise. Changes are from A to B.")],
    report_file: Report = None,
    force: Replace = False,
    as_json: Json = False,
) -> None:
    """Compare two checkpoints tensor by tensor, whatever their formats and shardings."""
    outputs, changes = Outputs(report_file, force, checkpoints=[a, b]), list[TensorChange]()

    def collect(event: Event) -> None:
        if isinstance(event, TensorsCompared):
            changes.extend(event.changes)

    difference = run(requests.Diff(a, b), as_json=as_json, on_event=collect)
    unwritten = outputs.write([sections.difference(difference, changes)])
    finish(
        difference, partial(tables.difference, changes=changes), as_json=as_json, unwritten=unwritten, tensors=changes
    )
