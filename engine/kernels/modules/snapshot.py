"""A module as it was at one moment.

Between forward and backward a script may switch adapters, call `eval()` or remove a hook. Recomputing with the module
as it is by then would give the gradient of some other function, without a word.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn


def _copied(attributes: dict[str, Any]) -> dict[str, Any]:
    """Deep enough for flags, and for the tables of hooks, children and adapters."""
    return {name: value.copy() if isinstance(value, dict | list | set) else value for name, value in attributes.items()}


class Snapshot:
    def __init__(self, module: nn.Module) -> None:
        self._states = [(each, _copied(vars(each))) for each in module.modules()]

    @contextmanager
    def restored(self, stand_ins: Mapping[int, Tensor], **attributes: Any) -> Iterator[None]:
        """`stand_ins` replace parameters and buffers, by their `id`. What the block does to the module is forgotten."""
        present = [(module, vars(module)) for module, _ in self._states]
        try:
            for module, state in self._states:
                then = _copied(state) | attributes
                for table in (then["_parameters"], then["_buffers"]):
                    table.update({name: stand_ins[id(old)] for name, old in table.items() if id(old) in stand_ins})
                object.__setattr__(module, "__dict__", then)
            yield
        finally:
            for module, state in present:
                object.__setattr__(module, "__dict__", state)
