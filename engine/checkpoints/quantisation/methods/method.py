"""What every quantisation method has to say about its layers, its settings and its skip list."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

from weighbridge.engine.api.findings import Severity
from weighbridge.engine.checkpoints.quantisation.declarations import Settings
from weighbridge.engine.checkpoints.quantisation.layers import SCALE_LEAVES, Layer, Shape
from weighbridge.engine.checkpoints.quantisation.patterns import Matcher, UnusableList, transformers_rule
from weighbridge.engine.util.integers import ceil_div
from weighbridge.engine.util.units import format_shape


class Method(ABC):
    """A quantisation method, with the settings that one config gives it."""

    title: ClassVar[str]
    names: ClassVar[tuple[str, ...]]
    """The values of `quant_method` that select it."""
    scale_leaves: ClassVar[tuple[str, ...]]
    """The tensors of a layer that hold its scales."""
    skip_keys: ClassVar[tuple[str, ...]] = ()
    """The settings that may hold the skip list, the preferred one first."""
    plain_severity: ClassVar[Severity] = "error"
    """How bad it is that a layer is plain where the settings have it quantised."""
    tower_severity: ClassVar[Severity | None] = "warning"
    """The same, for a vision tower or another stack of blocks of which no layer is quantised."""
    quantises_head: ClassVar[bool] = False
    """Whether the output layer is quantised unless the skip list names it."""
    quantises_experts: ClassVar[bool] = False
    """Whether the same holds for a mixture's experts, which transformers fuses into a module that is not linear."""
    needs_nested_tower_names: ClassVar[bool] = True
    """Whether the skip list is matched with `model.visual` even if the tower is stored as `visual`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def changed(self, changes: Settings) -> Self:
        return type(self)(self.settings | changes)

    @property
    def is_understood(self) -> bool:
        """Return whether these settings quantise weights, and in a variant of the method that is known here."""
        return True

    @property
    def is_applied_by_transformers(self) -> bool:
        return True

    # The stored layers

    def stores(self, layer: Layer) -> bool:
        """Return whether the layer is quantised in this method's way, even if some of its tensors are missing."""
        return self.has_codes(layer) and SCALE_LEAVES.intersection(layer.tensors).issubset(self.scale_leaves)

    @abstractmethod
    def has_codes(self, layer: Layer) -> bool:
        """Return whether the layer's weight has the name and the dtype that this method gives to its codes."""

    @abstractmethod
    def required_leaves(self, layer: Layer) -> list[str]:
        """Return the tensors that the layer needs beside its codes."""

    def missing_leaves(self, layer: Layer) -> list[str]:
        return [leaf for leaf in self.required_leaves(layer) if leaf not in layer.tensors]

    @abstractmethod
    def misfit(self, layer: Layer) -> str | None:
        """Say how the tensors of a complete layer disagree with each other or with the settings, if they do."""

    def measure(self, layer: Layer) -> Settings:
        """Return the settings that a complete layer's shapes show, such as its bit width and group size."""
        return {}

    def restore(self, layer: Layer) -> Settings | None:
        """Return the whole config but for its skip list, if a complete layer determines it."""
        return None

    def allows_negative_scales(self, layer: Layer) -> bool:
        return False

    # The skip list

    @property
    def skip_key(self) -> str:
        return next((key for key in self.skip_keys if self.settings.get(key) is not None), self.skip_keys[0])

    @property
    def skip_list(self) -> list[str]:
        return list_of_text(self.settings.get(self.skip_key))

    def matcher(self, entries: Sequence[str]) -> Matcher:
        """Return the test by which this method's main loader matches a layer's name with entries of the skip list."""
        return transformers_rule(entries)

    @cached_property
    def lists(self) -> Matcher:
        """Return the test of whether the skip list has a layer's name."""
        return self.matcher(self.skip_list)

    def lists_plain(self, layer: Layer) -> bool:
        """Return whether the main loader may find a plain layer in the skip list, under any name that it could have."""
        if self.needs_nested_tower_names and layer.nested_name == f"model.{layer.name}":
            return any(self.lists(name) for name in layer.aliases if name.startswith("model."))
        experts = Layer(layer.experts_module).aliases if layer.experts_module else ()
        return any(map(self.lists, (layer.name, *layer.aliases, *experts)))

    def other_loader_lists(self, name: str) -> bool:
        """Return whether a loader with a looser rule than the main one finds the name in the skip list."""
        return False

    def targets(self, layer: Layer) -> bool:
        """Return whether the settings select this linear layer, before the skip list is applied."""
        return True

    def skips(self, layer: Layer) -> bool:
        """Return whether the settings have this layer unquantised."""
        return (self.lists(layer.name) and self.lists(layer.nested_name)) or not self.targets(layer)

    def skipping(self, plain: Sequence[Layer], quantised: Sequence[Layer]) -> Settings:
        """Return the changes to the settings after which they skip the plain layers, and none of the others."""
        listed = [layer.name for layer in quantised if self.skips(layer)]
        kept = [entry for entry in self.skip_list if not any(map(self.matcher([entry]), listed))]
        is_kept = self.matcher(kept)
        return {self.skip_key: kept + [layer.name for layer in plain if not any(map(is_kept, layer.aliases))]}


def list_of_text(value: Any) -> list[str]:
    """Return a setting that should be a list of names or null. Raises `UnusableList` if it is anything else."""
    if value is not None and not (isinstance(value, list) and all(isinstance(each, str) for each in value)):
        raise UnusableList("it is not a list of names")
    return value or []


def is_size(value: Any) -> bool:
    return type(value) is int and 0 < value < 2**31


def group_count(length: int, group_size: int) -> int:
    """Return the number of groups in a row. A group size of -1 stands for the whole row."""
    return 1 if group_size == -1 else ceil_div(length, group_size)


def group_size_of(length: int, groups: int) -> int:
    """Return the size that divides a row into this many groups: a power of two if there is one, as kernels need."""
    size = max(ceil_div(length, max(groups, 1)), 1)
    power = 1 << (size - 1).bit_length()
    return power if ceil_div(length, power) == groups else size


def wrong_shape(layer: Layer, expected: dict[str, Shape]) -> str | None:
    """Describe the first of these tensors that the layer has in another shape. Axes of length 1 are disregarded."""
    for leaf, shape in expected.items():
        if leaf in layer.tensors and _squeezed(layer.shape(leaf)) != _squeezed(shape):
            return (
                f"{layer.tensors[leaf].name} has the shape {format_shape(layer.shape(leaf))}, not {format_shape(shape)}"
            )
    return None


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
