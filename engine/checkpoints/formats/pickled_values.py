"""The inert values that stand for tensors and other objects in a pickle that was read without running code."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from weighbridge.engine.checkpoints import limits

KeyPath = tuple[str, ...]
"""The keys that lead to a value inside nested dicts, lists and tuples."""


# These are tuples because a pickle can set attributes on any object that it is handed.
class TypeName(NamedTuple):
    name: str


class Storage(NamedTuple):
    key: str
    type: TypeName


class View(NamedTuple):
    """A tensor as the pickle describes it: a strided view into a storage."""

    storage: Storage
    type: TypeName
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def is_row_major(self) -> bool:
        expected = 1
        for size, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if size != 1 and stride != expected:
                return 0 in self.shape
            expected *= size
        return True


class WrapperTensor(NamedTuple):
    """A tensor subclass with no storage of its own, such as a DTensor. Its values are somewhere in its `state`."""

    class_name: str
    shape: Any
    state: Any


class Placeholder:
    """Replaces any class or function that we do not know. It accepts every call, and only keeps its pickled state."""

    class_name = ""
    state: Any = None

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state

    __call__ = __setitem__ = append = extend = add = __init__


def placeholder_class(name: object) -> type[Placeholder]:
    """Return a new stand-in for the class or function `name`, so that no pickle can alter another's."""
    return type("Placeholder", (Placeholder,), {"class_name": name if isinstance(name, str) else ""})


def attributes(value: Placeholder | WrapperTensor) -> dict[str, Any]:
    """Return the attributes that an object was pickled with, whether they were in its `__dict__` or in slots."""
    match value.state:
        case dict(state):
            return state
        case (dict() | None as state, dict(slots)):
            return (state or {}) | slots
    return {}


def tensors_in(value: object) -> Iterator[tuple[KeyPath, View | WrapperTensor]]:
    """Yield every tensor inside nested dicts, lists and tuples, with the keys that lead to it."""
    seen: set[int] = set()

    def walk(value: object, path: KeyPath) -> Iterator[tuple[KeyPath, View | WrapperTensor]]:
        if isinstance(value, View | WrapperTensor):
            yield path, value
        elif isinstance(value, dict | list | tuple) and id(value) not in seen and len(path) < limits.MAX_NESTING:
            seen.add(id(value))
            for key, item in dict.items(value) if isinstance(value, dict) else enumerate(value):
                yield from walk(item, (*path, str(key)))

    return walk(value, ())
