"""Options: the fields of a request that a user can set.

An option is declared once, on its field:

    batch: Annotated[int, Option("The number of sequences on each device.", syntax=COUNT)] = 1

The command line's flag, the engine's check of limits, a form's parsing and "Copy as a command" all derive from that.
The field's type decides the rest: a `bool` is a switch, a `Literal` is a choice, and `| None` means "not given".
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, dataclass, fields, replace
from functools import cache, partial
from types import NoneType
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from weighbridge.engine.util import units

from .errors import BadRequest


class Syntax(NamedTuple):
    """How one kind of value is written as text. `parse` raises a ValueError that can be shown to the user."""

    metavar: str
    parse: Callable[[str], Any]
    format: Callable[[Any], str] = str
    choices: tuple[str, ...] = ()
    completions: Callable[[], Iterable[str]] | None = None
    """Returns what a shell can offer, where `parse` takes more spellings than could be listed as choices."""


def _join_with_commas(values: tuple[object, ...]) -> str:
    return ",".join(map(str, values))


COUNT = Syntax("N", units.parse_count)
COUNTS = Syntax("N,N,…", units.parse_counts, _join_with_commas)
SIZE = Syntax("SIZE", units.parse_size, units.format_exact_size)
NAMES = Syntax("NAME,…", units.parse_names, _join_with_commas)
ALPHA = Syntax("NUMBER", units.parse_alpha)
DTYPE = Syntax("bf16|fp16|fp32", units.parse_dtype, choices=units.DTYPES)
_PARSERS_BY_TYPE: dict[object, Callable[[str], Any]] = {
    int: partial(units.parse_count, minimum=0),
    float: units.parse_number,
}


class InvalidOption(ValueError):
    """A value that an option does not accept. The message is `<label>: <reason>`, and `name` is the field's name."""

    def __init__(self, option: "Option", reason: str) -> None:
        super().__init__(f"{option.label}: {reason}")
        self.name = option.name
        self.reason = reason


@dataclass(frozen=True, eq=False)
class Option:
    """The declaration of an option. `options_of` returns copies in which everything left out has been filled in."""

    help: str
    flags: tuple[str, ...] = ()
    """Its spellings, by default the field's name with dashes. A copied command uses the first."""
    off_flag: str | None = None
    """The flag that turns a switch off. A switch whose default is not False gets `--no-…` unless this is set.

    For an option that takes a value, it is a flag that sets None, to undo what a training config gives.
    """
    positional: bool = False
    repeatable: bool = False
    """The flag can be given several times, and the field is the tuple of its values."""
    metavar: str | None = None
    label: str = ""
    """What a form's error message calls the option, by default the field's name in words."""
    syntax: Syntax | None = None
    minimum: float | None = None
    maximum: float | None = None
    reads: Literal["checkpoint", "file"] | None = None
    """Marks a path that the job reads, so that no report or export may overwrite it."""

    # These come from the field, and are not written in a declaration.
    name: str = ""
    value_type: Any = str
    default: Any = None
    is_required: bool = False

    @property
    def choices(self) -> tuple[str, ...]:
        """The values that the option accepts, or the empty tuple if they cannot be listed."""
        if get_origin(self.value_type) is Literal:
            return get_args(self.value_type)
        return self.syntax.choices if self.syntax else ()

    def parse(self, text: str, *, required: bool = False) -> Any:
        """Convert the text of a form's field to a value within the option's limits, or raise `InvalidOption`.

        Blank text means "not given" if the default is None or the empty tuple, unless the form sets `required`.
        """
        if not text.strip():
            if required or self.is_required or self.default not in (None, ()):
                raise InvalidOption(self, "Enter a value.")
            return self.default
        try:
            value = self._convert(text)
        except ValueError as error:
            raise InvalidOption(self, str(error)) from error
        self.validate(value)
        return value

    def format(self, value: Any) -> str:
        """Return the text that `parse` turns back into `value`. None gives blank text."""
        if value is None:
            return ""
        return self.syntax.format(value) if self.syntax else str(value)

    def validate(self, value: Any) -> None:
        """Raise `InvalidOption` if `value` is outside the option's limits or choices."""
        if value is None:
            return
        if self.choices and value not in self.choices:
            raise InvalidOption(self, f"{value!r} is not one of {', '.join(self.choices)}.")
        # Written with `not`, so that NaN fails too.
        if self.minimum is not None and not value >= self.minimum:
            raise InvalidOption(self, f"{value:,} is below the minimum of {self.minimum:,}.")
        if self.maximum is not None and not value <= self.maximum:
            raise InvalidOption(self, f"{value:,} is above the maximum of {self.maximum:,}.")

    def _convert(self, text: str) -> Any:
        if self.syntax:
            return self.syntax.parse(text)
        if self.choices:
            return next((choice for choice in self.choices if choice.lower() == text.strip().lower()), text)
        return _PARSERS_BY_TYPE.get(self.value_type, str)(text)


@cache
def _options_of(request_type: Any) -> dict[str, Option]:
    return {
        field.name: _complete(field.name, field.default, *get_args(field.type))
        for field in fields(request_type)
        if get_origin(field.type) is Annotated
    }


def options_of(request_type: type) -> Mapping[str, Option]:
    """Return a request class's options by field name, in the order of its fields."""
    return _options_of(request_type)


def _complete(name: str, default: Any, field_type: Any, declared: Option) -> Option:
    """Return the option `declared`, with its unset attributes derived from its field's name, default and type."""
    value_type = get_args(field_type)[0] if NoneType in get_args(field_type) else field_type
    flags = () if declared.positional else declared.flags or (f"--{name.replace('_', '-')}",)
    needs_off_flag = value_type is bool and default is not False
    return replace(
        declared,
        name=name,
        value_type=value_type,
        default=None if default is MISSING else default,
        is_required=default is MISSING,
        flags=flags,
        off_flag=declared.off_flag or (f"--no-{flags[0].removeprefix('--')}" if needs_off_flag else None),
        metavar=declared.metavar or (declared.syntax.metavar if declared.syntax else None),
        label=declared.label or name.removesuffix("_bytes").replace("_", " ").capitalize(),
    )


def validate_options(request: object) -> None:
    """Raise `BadRequest` if any of a request's options is outside its limits or choices."""
    for option in options_of(type(request)).values():
        try:
            option.validate(getattr(request, option.name))
        except InvalidOption as error:
            spelling = option.flags[0] if option.flags else option.metavar
            raise BadRequest(str(error), remedy=f"Choose another value ({spelling} on the command line).") from error
