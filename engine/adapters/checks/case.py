"""What the rules look at, and how they say what they find."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from weighbridge.engine.adapters.adapter import Adapter, Module
from weighbridge.engine.adapters.base.base_model import Base, Weight
from weighbridge.engine.adapters.base.measures import Size, Weighing
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding, Severity
from weighbridge.engine.util.units import plural

_NESTING = re.compile(r"(?<![^.])(model|language_model|transformer)\.")
_LAYER = re.compile(r"(?<=\.)[0-9]{1,9}(?=\.)")
REPAIR, EXPORT = "Repair it: `weighbridge repair`", "Export it again from the training checkpoint"


class Fault(NamedTuple):
    finding: Finding
    stops: frozenset[str] = frozenset()
    """The paths of the modules that it keeps from applying."""


@dataclass(frozen=True)
class Case:
    """`dtype` is the type in which it will be served or merged, if that is known."""

    adapter: Adapter
    base: Base | None = None
    dtype: str | None = None
    sizes: dict[str, Size] = field(default_factory=dict)
    weighings: dict[str, Weighing] = field(default_factory=dict)

    def fault(
        self,
        severity: Severity,
        code: Code,
        message: str,
        remedy: str,
        modules: Sequence[Module] = (),
        *,
        file: str | None = None,
        tensor: str | None = None,
    ) -> Fault:
        tensor = tensor or (modules[0].arrays[0].name if modules else None)
        finding = Finding(severity, code, file or self.adapter.file.name, message, remedy, tensor)
        return Fault(finding, frozenset(module.path for module in modules if severity == "error"))

    def count(self, modules: Sequence[Module]) -> str:
        return f"{len(modules):,} of {plural(len(self.adapter.modules), 'module')}"

    @cached_property
    def matched(self) -> dict[str, Weight]:
        """The base's weight for each name that the adapter uses, as a loader would find it."""
        if not self.base:
            return {}
        known = {
            f"{self.adapter.spell(weight.path)}.weight" if name.endswith(".weight") else name: weight
            for name, weight in self.base.weights.items()
        } | self.base.aliases
        if self.adapter.format == "diffusers":  # The base may be one component by itself.
            known |= {name: known[inner] for name in self.adapter.weight_names() if (inner := _inner(name)) in known}
        copied = ((name, self._before_replication(name)) for name in self.adapter.weight_names())
        return {name: known[original] for name, original in copied if original in known}

    @cached_property
    def misnested(self) -> dict[str, Weight]:
        """The one weight that each other name would fit, but for the words that nest one model in another."""
        if not (self.base and self.adapter.format == "peft"):
            return {}
        alike = defaultdict(list)
        for name, weight in self.base.weights.items():
            alike[_NESTING.sub("", name)].append(weight)
        lost = (name for name in self.adapter.weight_names() if name not in self.matched)
        return {name: found[0] for name in lost if len(found := alike[_NESTING.sub("", name)]) == 1}

    def weight_of(self, name: str) -> Weight | None:
        return self.matched.get(name) or self.misnested.get(name)

    def fitted(self, modules: Iterable[Module]) -> list[tuple[Module, Weight]]:
        return [(module, weight) for module in modules if (weight := self.weight_of(module.weight_name))]

    def _before_replication(self, name: str) -> str:
        layer = layer_of(name)
        for start, stop in self.adapter.settings.get("layer_replication", ()) if layer is not None else ():
            if layer is not None and layer < stop - start:
                return in_layer(name, start + layer)
            layer = (layer or 0) - (stop - start)
        return name


def _inner(name: str) -> str:
    return name.partition(".")[2]


def layer_of(path: str) -> int | None:
    return int(found[0]) if (found := _LAYER.search(path)) else None


def in_layer(path: str, layer: int | str) -> str:
    return _LAYER.sub(str(layer), path, count=1)
