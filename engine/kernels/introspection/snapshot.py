"""Saves a module's attributes at forward time, so that it can be recomputed later in the same state.

Between forward and backward a script may switch adapters, call `eval()` or remove a hook. Recomputing with the changed
module would silently give the gradient of a different function.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn


def _copied(attributes: dict[str, Any]) -> dict[str, Any]:
    """Copy attributes one level deep, which covers flags and the dicts of hooks, submodules and adapters."""
    return {name: value.copy() if isinstance(value, dict | list | set) else value for name, value in attributes.items()}


class ModuleSnapshot:
    """A shallow copy of the attributes of a module and all its submodules. Tensors are not copied."""

    def __init__(self, module: nn.Module) -> None:
        self._states = [(submodule, _copied(vars(submodule))) for submodule in module.modules()]

    @contextmanager
    def restored(self, replacements: Mapping[int, Tensor], **attributes: Any) -> Iterator[None]:
        """Put the modules back in the saved state inside the block, and discard the block's changes afterwards.

        `replacements` maps the `id` of a parameter or buffer to a tensor to use in its place. `attributes` are set on
        every module.
        """
        current = [(module, vars(module)) for module, _ in self._states]
        try:
            for module, state in self._states:
                saved = _copied(state) | attributes
                for table in (saved["_parameters"], saved["_buffers"]):
                    table.update(
                        {name: replacements[id(old)] for name, old in table.items() if id(old) in replacements}
                    )
                object.__setattr__(module, "__dict__", saved)
            yield
        finally:
            for module, state in current:
                object.__setattr__(module, "__dict__", state)
