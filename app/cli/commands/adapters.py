"""`spectrum`, `repair` and `merge`."""

from typing import Annotated

import typer
from rich.console import Console

from weighbridge.app.cli.options import BASE_OPTION, PATH_HELP, Base, Force, Json, RuntimeName, Target, parsed
from weighbridge.app.cli.runner import finish, run
from weighbridge.app.cli.terminal import findings, line
from weighbridge.app.present import text
from weighbridge.engine.api import requests
from weighbridge.engine.api.findings import has_error
from weighbridge.engine.api.results.adapters import Repaired
from weighbridge.engine.util import units

from . import checkpoint_tables

_Adapter = Annotated[str, typer.Argument(metavar="ADAPTER", help=PATH_HELP)]


def spectrum(
    path: _Adapter,
    module: Annotated[str, typer.Argument(metavar="MODULE", help="Its path in the model, or one of its tensors.")],
    as_json: Json = False,
) -> None:
    """Show the singular values and the effective rank of one module's update."""
    finish(run(requests.Decompose(path, module), as_json=as_json), checkpoint_tables.spectrum, as_json=as_json)


def repair(
    path: _Adapter,
    target: Annotated[
        str | None, typer.Argument(metavar="[OUT]", help="The folder to make. Without it, a preview.")
    ] = None,
    base: Base = None,
    runtime: RuntimeName = None,
    alpha: Annotated[
        float | None, parsed(units.parse_alpha, "NUMBER", "The lora_alpha that it was trained with.")
    ] = None,
    initial: Annotated[
        str | None,
        typer.Option("--initial", metavar="ADAPTER", help="For PiSSA and its kin: as saved before training."),
    ] = None,
    zero: Annotated[
        bool, typer.Option("--zero-non-finite", help="Set NaN and Inf to zero, which loses what they held.")
    ] = False,
    resize_base: Annotated[
        bool, typer.Option("--resize-base", help="For added tokens: write a base to match, in OUT/base.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the changes, and write nothing.")] = False,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write a repaired copy of an adapter, as safetensors, and check it again."""
    request = requests.Repair(
        path, None if dry_run else target, base, runtime, alpha, initial, zero, resize_base, force
    )
    finish(run(request, as_json=as_json), _show_repair, as_json=as_json)


def _show_repair(console: Console, result: Repaired) -> None:
    for change in result.changes:
        line(
            console,
            f"{'lossy ' if change.lossy else 'change'}  {change.code}",
            "bold yellow" if change.lossy else "bold",
        )
        line(console, f"  {change.description}")
    findings(console, result.findings)
    if result.changes or result.findings:
        line(console)
    line(console, text.repaired(result), "bold red" if has_error(result.findings) else "green")
    if not (result.path or has_error(result.findings)):
        line(console, "This was a preview: nothing was written.", "italic")


def merge(
    path: _Adapter,
    target: Target,
    base: Annotated[str, BASE_OPTION],
    dtype: Annotated[str | None, parsed(units.parse_dtype, "bf16|fp16|fp32", "By default the base's.")] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write the base with the adapter merged in, keeping its sharding."""
    finish(
        run(requests.Merge(path, target, base, dtype, force), as_json=as_json),
        checkpoint_tables.written,
        as_json=as_json,
    )
