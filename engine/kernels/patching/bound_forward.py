"""Separates the arguments of a module's call into inputs, which are cut into chunks, and constants."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

_INPUT = object()


@dataclass(frozen=True, slots=True)
class BoundForward:
    """A `forward` with the constants of one call, such as a layer's index or `gate=None`. It takes the other inputs.

    `arguments` pairs each argument's keyword, or None, with its value. It holds a placeholder for an input.
    """

    function: Callable[..., Any]
    arguments: tuple[tuple[str | None, object], ...]

    @classmethod
    def split(
        cls, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Self, list[Any]]:
        """Return `function` with the constants bound, and the inputs to call it with."""
        given = [*((None, each) for each in args), *kwargs.items()]
        arguments = tuple((keyword, each if _is_constant(each) else _INPUT) for keyword, each in given)
        return cls(function, arguments), [each for _, each in given if not _is_constant(each)]

    def __call__(self, *inputs: Tensor) -> Any:
        remaining = iter(inputs)
        given = [(keyword, next(remaining) if each is _INPUT else each) for keyword, each in self.arguments]
        args = [each for keyword, each in given if keyword is None]
        return self.function(*args, **{keyword: each for keyword, each in given if keyword is not None})


def _is_constant(value: object) -> bool:
    return value is None or isinstance(value, int | float | str)
