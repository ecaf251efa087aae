"""Derives a command's typer parameters from the options that its request declares."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_args, get_origin

import typer

from weighbridge.engine.api.options import Option, options_of
from weighbridge.engine.api.requests import Request

Command = Callable[..., None]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of tables.")]


def typer_parser(parse: Callable[[str], Any]) -> Callable[[object], Any]:
    """Wrap a parser so that its ValueError is reported as wrong usage, with the parser's own message."""

    def parser(value: object) -> Any:
        try:
            return parse(str(value))
        except ValueError as error:
            raise typer.BadParameter(str(error)) from error

    return parser


def with_request_options(function: Command) -> Command:
    """Return `function` in a form for typer, with a parameter for each option in place of each request parameter.

    A parameter annotated with a request class receives that request. Two requests share the options that they both
    have. One annotated `list[SomeRequest]` takes several paths, and receives a request for each.
    """
    request_types: dict[str, Any] = {}
    derived: dict[str, inspect.Parameter] = {}
    own: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(function).parameters.items():
        takes_many = get_origin(parameter.annotation) is list
        kind = get_args(parameter.annotation)[0] if takes_many else parameter.annotation
        if isinstance(kind, type) and issubclass(kind, Request):
            request_types[name] = kind, takes_many
            for option in options_of(kind).values():
                derived[option.name] = _parameter(option, takes_many=takes_many and option.name == "path")
        else:
            own.append(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY))

    def run(**values: Any) -> None:
        requests = {
            name: [_request(kind, values | {"path": path}) for path in values["path"]]
            if takes_many
            else _request(kind, values)
            for name, (kind, takes_many) in request_types.items()
        }
        function(**requests, **{parameter.name: values[parameter.name] for parameter in own})

    parameters = [*derived.values(), *own]
    run.__name__, run.__doc__ = function.__name__, function.__doc__
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    vars(run)["__signature__"] = inspect.Signature(parameters)
    return run


def _request(request_type: type, values: dict[str, Any]) -> Any:
    """Build a request from typer's values. An option that is None was not given, and keeps the field's default."""
    given = {name: values[name] for name in options_of(request_type) if values[name] is not None}
    return request_type(**{name: tuple(value) if isinstance(value, list) else value for name, value in given.items()})


def _parameter(option: Option, *, takes_many: bool) -> inspect.Parameter:
    """Return the parameter from which typer makes the option's flag or positional argument.

    typer enforces the limits of a plain number. A value with a `syntax` is only parsed here: the engine checks its
    limits, and reports a finding.
    """
    default = ... if option.is_required else None if option.default == () else option.default
    annotation: Any = option.value_type
    settings: dict[str, Any] = {"help": option.help, "metavar": option.metavar}
    if takes_many or option.repeatable:
        annotation = list[str]
    elif option.syntax:
        annotation, settings["parser"] = Any, typer_parser(option.syntax.parse)
        default = default if default in (..., None) else option.format(default)
    else:
        settings |= {"min": option.minimum, "max": option.maximum, "case_sensitive": not option.choices}

    if option.positional:
        metavar = option.metavar if option.is_required else f"[{option.metavar}]"
        settings["metavar"] = f"{metavar}..." if takes_many else metavar
        declaration = typer.Argument(default, **settings)
    else:
        first, *aliases = option.flags
        declaration = typer.Option(
            default, f"{first}/{option.off_flag}" if option.off_flag else first, *aliases, **settings
        )
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=declaration, annotation=annotation)
