"""Derives a command's typer parameters from the options that its request declares."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, get_args, get_origin

import typer

from weighbridge.engine.api.options import Option, options_of
from weighbridge.engine.api.requests import Request

Command = Callable[..., None]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of tables.")]
_CONTEXT = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)


@dataclass(frozen=True)
class TypedOptions:
    """An annotation for a command's parameter that receives a dict of the options given on the command line.

    The command gets a flag for each option of `request_types`, and builds the requests itself. Options named in
    `optional` may be omitted even if a request requires them, so the command must check for those.
    """

    request_types: tuple[type, ...]
    optional: tuple[str, ...] = ()

    @property
    def options(self) -> list[Option]:
        by_name = {name: option for kind in self.request_types for name, option in options_of(kind).items()}
        return [replace(each, is_required=False) if name in self.optional else each for name, each in by_name.items()]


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
    typed_options: dict[str, TypedOptions] = {}
    derived: dict[str, inspect.Parameter] = {}
    own: dict[str, inspect.Parameter] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        takes_many = get_origin(parameter.annotation) is list
        kind = get_args(parameter.annotation)[0] if takes_many else parameter.annotation
        if isinstance(kind, type) and issubclass(kind, Request):
            request_types[name] = kind, takes_many
            for option in options_of(kind).values():
                derived[option.name] = _parameter(option, takes_many=takes_many and option.name == "path")
        elif get_origin(kind) is Annotated and isinstance(marker := get_args(kind)[1], TypedOptions):
            typed_options[name] = marker
            derived |= {each.name: each for option in marker.options for each in _with_off_switch(option)}
        else:
            own[name] = parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)

    def run(**values: Any) -> None:
        requests = {
            name: [_request(kind, values | {"path": path}) for path in values["path"]]
            if takes_many
            else _request(kind, values)
            for name, (kind, takes_many) in request_types.items()
        }
        typed = {name: _typed(marker.options, values) for name, marker in typed_options.items()}
        function(**requests, **typed, **{name: values[name] for name in own})

    parameters = list((derived | {"context": _CONTEXT} | own).values())
    run.__name__, run.__doc__ = function.__name__, function.__doc__
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    vars(run)["__signature__"] = inspect.Signature(parameters)
    return run


def _request(request_type: type, values: dict[str, Any]) -> Any:
    """Build a request from typer's values. An option that is None was not given, and keeps the field's default."""
    given = {name: values[name] for name in options_of(request_type) if values[name] is not None}
    return request_type(**{name: tuple(value) if isinstance(value, list) else value for name, value in given.items()})


def _typed(options: list[Option], values: dict[str, Any]) -> dict[str, Any]:
    """Return the options that are on the command line, even if with their default values."""
    source_of = values["context"].get_parameter_source
    typed = {each.name: values[each.name] for each in options if source_of(each.name).name == "COMMANDLINE"}
    for option in options:
        if values.get(f"no_{option.name}"):
            if option.name in typed:
                raise typer.BadParameter(f"Give either {option.flags[0]} or {option.off_flag}, not both.")
            typed[option.name] = None
    return typed


def _with_off_switch(option: Option) -> list[inspect.Parameter]:
    """Return the typer parameters for an option: its own, and one for a flag that unsets it, such as `--no-lora`.

    The second is added only if the option has an `off_flag` and is not a boolean.
    """
    parameters = [_parameter(option, takes_many=False)]
    if option.off_flag and option.value_type is not bool:
        switch = typer.Option(
            False, option.off_flag, help=f"Turn off {option.flags[0]}, even if the training config sets it."
        )
        parameters.append(parameters[0].replace(name=f"no_{option.name}", default=switch, annotation=bool))
    return parameters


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
        if completions := option.syntax.completions:
            settings["autocompletion"] = lambda: list(completions())
        default = default if default in (..., None) else option.format(default)
    else:
        settings |= {"min": option.minimum, "max": option.maximum, "case_sensitive": not option.choices}

    if option.positional:
        metavar = option.metavar if option.is_required else f"[{option.metavar}]"
        settings["metavar"] = f"{metavar}..." if takes_many else metavar
        declaration = typer.Argument(default, **settings)
    else:
        first, *aliases = option.flags
        is_on_off = option.off_flag and option.value_type is bool
        declaration = typer.Option(default, f"{first}/{option.off_flag}" if is_on_off else first, *aliases, **settings)
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=declaration, annotation=annotation)
