"""The arguments and flags that several commands take."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

from weighbridge.engine.api.results.adapters import Runtime
from weighbridge.engine.util import units

_T = TypeVar("_T")


def parsed(
    parse: Callable[[str], _T],
    metavar: str,
    help_text: str,
    *flags: str,
    choices: Callable[[], list[str]] | None = None,
) -> Any:
    def parser(value: object) -> _T:
        try:
            return parse(str(value))
        except ValueError as error:
            raise typer.BadParameter(str(error)) from error

    return typer.Option(*flags, parser=parser, metavar=metavar, help=help_text, autocompletion=choices)


PATH_HELP = "A folder, any one part of a set, or a Hub id."
PathArgument = Annotated[str, typer.Argument(metavar="PATH", help=PATH_HELP)]
Target = Annotated[str, typer.Argument(metavar="OUT", help="The folder to make.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of tables.")]
Force = Annotated[bool, typer.Option("--force", help="Replace OUT, if it holds an earlier output.")]
AgainstConfig = Annotated[
    bool, typer.Option("--config/--no-config", help="Compare names and shapes with the config, which takes seconds.")
]
BASE_OPTION = typer.Option("--base", metavar="MODEL", help="The model that the adapter is for.")
Base = Annotated[str | None, BASE_OPTION]
RuntimeName = Annotated[
    Runtime | None, typer.Option("--runtime", case_sensitive=False, help="Where the adapter is to run.")
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
Dtype = Annotated[str | None, parsed(units.parse_dtype, "bf16|fp16|fp32", "By default the model's.")]
