"""The commands and their flags."""

import io
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any, TypeVar

import typer
from rich.console import Console

from ...engine import requests, units
from ...engine.events import Event, TensorsListed
from ...engine.findings import Finding, has_error
from ...engine.results import Activation, Kernel, TensorInfo
from ..sweep_record import SweepRecord
from . import tables
from .runner import attempt, fail, print_json, run

_T = TypeVar("_T")

cli = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})


def _option(parse: Callable[[str], _T], metavar: str, help_text: str) -> Any:
    def parser(value: object) -> _T:
        try:
            return parse(str(value))
        except ValueError as error:
            raise typer.BadParameter(str(error)) from error

    return typer.Option(parser=parser, metavar=metavar, help=help_text)


def _parse_counts(text: str) -> tuple[int, ...]:
    return tuple(units.parse_count(word) for word in text.replace(",", " ").split())


_PATH_HELP = "A folder, any one part of a set, or a Hub id."
PathArgument = Annotated[str, typer.Argument(metavar="PATH", help=_PATH_HELP)]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of tables.")]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"weighbridge {version('weighbridge')}")
        raise typer.Exit


@cli.callback()
def _start(
    _version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Check checkpoints and adapters, and size a training step, before you spend GPU hours.

    `weighbridge [PATH]` opens the window. Exit status: 0 fine, 1 an error was found, 2 wrong usage.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A terminal that is not UTF-8 should not end in a traceback.
            stream.reconfigure(errors="backslashreplace")


@cli.command("open")
def open_window(
    paths: Annotated[list[str] | None, typer.Argument(metavar="[PATH]...", help=_PATH_HELP)] = None,
) -> None:
    """Open the window on a model, an adapter, or both."""
    from ..window.launch import launch

    raise typer.Exit(launch(paths or []))


@cli.command()
def sample(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="Where to write it.")],
    force: Annotated[bool, typer.Option("--force", help="Replace the sample's three folders if they exist.")] = False,
    as_json: Json = False,
) -> None:
    """Write a small sharded model, with a sound and a broken adapter."""
    paths = run(requests.WriteSample(folder, force), as_json=as_json)
    if as_json:
        print_json(paths)
    else:
        tables.sample(Console(), paths)


@cli.command()
def inspect(path: PathArgument, as_json: Json = False) -> None:
    """List the parts and tensors of a model or an adapter, from headers alone."""
    tensors: list[TensorInfo] = []

    def collect(event: Event) -> None:
        if isinstance(event, TensorsListed):
            tensors.extend(event.tensors)

    inspection = run(requests.Inspect(path), as_json=as_json, on_event=collect)
    if as_json:
        print_json(inspection, tensors=tensors)
    else:
        tables.inspection(Console(), inspection, tensors)
    raise typer.Exit(int(has_error(inspection.findings)))


@cli.command()
def check(path: PathArgument, as_json: Json = False) -> None:
    """Check a model or an adapter: its structure, and every value."""
    report = run(requests.Check(path), as_json=as_json)
    if as_json:
        print_json(report)
    else:
        tables.check(Console(), report)
    raise typer.Exit(int(has_error(report.findings)))


@cli.command()
def sweep(
    model: Annotated[str | None, typer.Argument(metavar="[MODEL]", help="Take the shapes from this model.")] = None,
    kernel: Annotated[Kernel, typer.Option(help="The tiled MLP, or the fused loss.")] = "mlp",
    tokens: Annotated[int, _option(units.parse_count, "N", "Batch × sequence length, such as 4096 or 16k.")] = 4096,
    hidden: Annotated[
        int | None, _option(units.parse_count, "N", "The width; by default the model's, or 1024.")
    ] = None,
    intermediate: Annotated[
        int | None, _option(units.parse_count, "N", "The MLP's inner width; likewise, or 4096.")
    ] = None,
    vocabulary: Annotated[
        int | None, _option(units.parse_count, "N", "The loss's classes; likewise, or 32000.")
    ] = None,
    activation: Annotated[Activation | None, typer.Option(help="By default the model's, or silu.")] = None,
    dtype: Annotated[str | None, _option(units.parse_dtype, "bf16|fp16|fp32", "By default the model's.")] = None,
    trained: Annotated[bool, typer.Option("--trained/--frozen", help="Whether the weights get gradients.")] = False,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    chunks: Annotated[Any, _option(_parse_counts, "N,N,…", "Chunk sizes; by default, powers of two.")] = None,
    repeats: Annotated[int, typer.Option(min=1, help="Rounds of timing.")] = 5,
    budget: Annotated[int | None, _option(units.parse_size, "SIZE", "Recommend within this peak.")] = None,
    as_json: Json = False,
) -> None:
    """Measure a kernel's peak memory and speed against its chunk size."""
    request = requests.Sweep(
        tokens=tokens,
        path=model,
        kernel=kernel,
        hidden=hidden,
        intermediate=intermediate,
        vocabulary=vocabulary,
        activation=activation,
        dtype=dtype,
        trained=trained,
        device=device,
        chunks_tokens=chunks or (),
        repeats=repeats,
        budget_bytes=budget,
    )
    record = SweepRecord()
    report = attempt(request, record.take)
    if isinstance(report, Finding):
        report = record.cut_short_by(report) or fail(report, as_json=as_json)
    if as_json:
        print_json(report)
    else:
        tables.sweep(Console(), report)
    raise typer.Exit(int(has_error(report.findings)))
