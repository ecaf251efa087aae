"""`AdapterContext`, which every check takes, and `Fault`, which it yields."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from weighbridge.engine.adapters.adapter import Adapter, LoraModule
from weighbridge.engine.adapters.base.base_model import BaseModel, BaseWeight
from weighbridge.engine.adapters.base.update_stats import MergeStats, UpdateStats
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding, Severity
from weighbridge.engine.util.units import plural

REPAIR = "`weighbridge repair`"
EXPORT_AGAIN = "Export the adapter again from the training checkpoint"
_LAYER_INDEX = re.compile(r"(?<=\.)[0-9]{1,9}(?=\.)")


class Fault(NamedTuple):
    """A finding about an adapter, with the paths of the modules that it prevents from being applied."""

    finding: Finding
    blocked_paths: frozenset[str] = frozenset()


@dataclass(frozen=True)
class AdapterContext:
    """An adapter together with its base model, if one was given, and what has been measured of them so far."""

    adapter: Adapter
    base: BaseModel | None = None
    dtype: str | None = None
    """The dtype that the user wants to serve or merge the adapter in, if one was given."""
    update_stats: dict[str, UpdateStats] = field(default_factory=dict)
    """Keyed by module path. A module whose factors hold NaN or Inf has no entry."""
    merge_stats: dict[str, MergeStats] = field(default_factory=dict)
    """Keyed by module path. Only modules whose base weight could be read have an entry."""
    must_be_mergeable: bool = True
    """Whether a fault that only prevents merging is an error. If not, it is a warning."""

    def fault(
        self,
        severity: Severity,
        code: Code,
        message: str,
        remedy: str,
        modules: Sequence[LoraModule] = (),
        *,
        file: str | None = None,
        tensor: str | None = None,
    ) -> Fault:
        """Make a fault that affects `modules`. By default it names the weights file and the first module's tensor."""
        tensor = tensor or (modules[0].arrays[0].name if modules else None)
        finding = Finding(severity, code, file or self.adapter.file.name, message, remedy, tensor)
        return Fault(finding, frozenset(module.path for module in modules if severity == "error"))

    def format_count(self, modules: Sequence[LoraModule]) -> str:
        """Count some of the adapter's modules for a message, as in "3 of 56 modules"."""
        return f"{len(modules):,} of {plural(len(self.adapter.modules), 'module')}"

    @property
    def target_dtype(self) -> str | None:
        """Return the dtype that the adapter will be served or merged in: the one given, or else the base model's."""
        return self.dtype or (self.base.dtype if self.base else None)

    def relative_norm(self, path: str) -> float | None:
        """Return ‖ΔW‖ / ‖W‖ for a module, or None if its base weight was not read in full."""
        weight_norm = self.merge_stats[path].weight_norm if path in self.merge_stats else None
        return self.update_stats[path].norm / weight_norm if weight_norm else None

    @cached_property
    def matched_weights(self) -> dict[str, BaseWeight]:
        """Map the adapter's weight names to the base weights that a loader would find for them."""
        if not self.base:
            return {}
        known = {
            f"{self.adapter.path_from_base(weight.path)}.weight" if name.endswith(".weight") else name: weight
            for name, weight in self.base.weights.items()
        } | self.base.aliases
        if self.adapter.format == "diffusers":  # The base may be a single component, whose names lack the prefix.
            unprefixed = ((name, name.partition(".")[2]) for name in self.adapter.weight_names())
            known |= {name: known[inner] for name, inner in unprefixed if inner in known}
        originals = ((name, self._name_before_replication(name)) for name in self.adapter.weight_names())
        return {name: known[original] for name, original in originals if original in known}

    @cached_property
    def misnested_weights(self) -> dict[str, BaseWeight]:
        """Map the adapter's weight names that the base model lacks to the base weights that they were meant for.

        A name is included if exactly one base weight differs from it only by prefixes such as `language_model.`,
        or if the base model has it under the prefix that the tensors have outside PEFT's own.
        """
        if not (self.base and self.adapter.format == "peft"):
            return {}
        base, outer = self.base, self.adapter.outer_prefixes
        unmatched = (name for name in self.adapter.weight_names() if name not in self.matched_weights)
        found = ((name, base.weights.get(outer.get(name, "") + name) or base.weight_like(name)) for name in unmatched)
        return {name: weight for name, weight in found if weight}

    @cached_property
    def submodel_prefixes(self) -> frozenset[str]:
        """Return the prefixes outside PEFT's own that belong in the module paths, as `thinker.` does in Qwen-Omni.

        The others only name whatever held the model during training. The base model tells the two apart. Without it, a
        prefix belongs if the config selects a module only with that prefix.
        """
        outer, selects = self.adapter.outer_prefixes, self.adapter.settings.selects_module
        if self.base and self.base.has_exact_names:
            meant = self.misnested_weights.items()
            return frozenset(outer[name] for name, weight in meant if weight.name == outer.get(name, "") + name)
        paths = ((outer.get(module.weight_name, ""), module.path) for module in self.adapter.modules)
        return frozenset(prefix for prefix, path in paths if prefix and selects(prefix + path) and not selects(path))

    def base_weight(self, name: str) -> BaseWeight | None:
        """Return the base weight for one of the adapter's weight names, or None if there is none.

        The weight is found even if the two names differ by a prefix such as `language_model.`.
        """
        return self.matched_weights.get(name) or self.misnested_weights.get(name)

    def with_base_weights(self, modules: Iterable[LoraModule]) -> list[tuple[LoraModule, BaseWeight]]:
        """Pair each module with its base weight, leaving out the modules that have none."""
        return [(module, weight) for module in modules if (weight := self.base_weight(module.weight_name))]

    def _name_before_replication(self, name: str) -> str:
        """Return the name of the base weight that `layer_replication` copied this one from."""
        if (layer := layer_index(name)) is None:
            return name
        for start, stop in self.adapter.settings.get("layer_replication", ()):
            if layer < stop - start:
                return with_layer_index(name, start + layer)
            layer -= stop - start
        return name


def layer_index(path: str) -> int | None:
    """Return the first number in a module path, such as 3 in `model.layers.3.mlp`."""
    return int(match[0]) if (match := _LAYER_INDEX.search(path)) else None


def with_layer_index(path: str, layer: int | str) -> str:
    """Return the path of the same module in another layer."""
    return _LAYER_INDEX.sub(str(layer), path, count=1)


def layer_template(path: str) -> str:
    """Replace a path's layer index with `*`, so that the same module in every layer has one name."""
    return with_layer_index(path, "*")
