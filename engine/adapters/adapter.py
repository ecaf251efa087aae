"""The format-independent description of an adapter, which every reader in `formats` produces."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .arrays import Floats, LazyArray
from .settings import LoraSettings


class LayerShape(NamedTuple):
    """A layer's number of experts (1 for an ordinary layer), output features and input features."""

    experts: int
    outputs: int
    inputs: int


@dataclass(frozen=True, slots=True)
class LoraModule:
    """The LoRA tensors for one weight of the base model, whose update is ΔW = scale·BA.

    The factors have PEFT's layout: A is [E·r, in] and B is [out, E·r], for E experts. `magnitude` is DoRA's vector.
    `path` names a module of the base model, or a parameter if `is_parameter`. `rank` and `alpha` are the config's
    values, which the tensors may contradict.
    """

    path: str
    a: LazyArray | None = None
    b: LazyArray | None = None
    magnitude: LazyArray | None = None
    bias: LazyArray | None = None
    scale: float | None = None
    rank: int | None = None
    alpha: float | None = None
    experts: int = 1
    is_embedding: bool = False
    is_parameter: bool = False

    @property
    def arrays(self) -> list[LazyArray]:
        """List the tensors that this module has, starting with B."""
        return [array for array in (self.b, self.a, self.magnitude, self.bias) if array]

    @property
    def weight_name(self) -> str:
        """Return the name of the base model's weight that this module updates."""
        return self.path if self.is_parameter else f"{self.path}.weight"

    @property
    def factors(self) -> tuple[LazyArray, LazyArray]:
        """Return A and B, which must both be present."""
        assert self.a and self.b
        return self.a, self.b

    @property
    def has_matrices(self) -> bool:
        """Return whether A and B are both present, non-empty and at least two-dimensional."""
        return all(factor and len(factor.shape) > 1 and factor.elements for factor in (self.a, self.b))

    @property
    def can_multiply(self) -> bool:
        """Return whether A and B are matrices of the same rank, so that the product BA exists."""
        if not self.has_matrices:
            return False
        a, b = self.factors
        return a.shape[0] == math.prod(b.shape[1:]) and not a.shape[0] % self.experts

    @property
    def stored_rank(self) -> int:
        """Return the rank per expert according to A's shape, whatever the config says."""
        return self.factors[0].shape[0] // self.experts

    @property
    def layer_shape(self) -> LayerShape:
        """Return the shape of the layer that A and B were made for."""
        a, b = self.factors
        return LayerShape(self.experts, b.shape[0], math.prod(a.shape[1:]))

    def read_factors(self) -> tuple[Floats, Floats]:
        """Read A as [E, r, in] and B as [E, out, r].

        In PEFT's layout, an expert has adjacent rows of A but every E-th column of B.
        """
        (a, b), (experts, outputs, inputs) = self.factors, self.layer_shape
        return a.read().reshape(experts, -1, inputs), b.read().reshape(outputs, -1, experts).transpose(2, 0, 1)


class ExtraFile(NamedTuple):
    """A file of fully trained weights that lies beside an adapter, such as LLaVA's non_lora_trainables.bin."""

    path: Path
    weights: Mapping[str, LazyArray]
    """Keyed by the base model's names, without PEFT's prefix and containers."""
    has_usual_name: bool
    """Whether the file's name shows that it belongs to the adapter."""


@dataclass(frozen=True)
class Adapter:
    """An adapter's tensors and config, with the tensors grouped by what they do to the base model."""

    format: str
    file: Path
    tensors: Mapping[str, LazyArray]
    config: dict[str, Any]
    metadata: dict[str, Any]
    settings: LoraSettings = field(default_factory=LoraSettings)
    modules: tuple[LoraModule, ...] = ()
    full_weights: Mapping[str, LazyArray] = field(default_factory=dict)
    """Whole tensors that replace the base model's, as from `modules_to_save`, keyed by the base model's names."""
    token_rows: Mapping[str, LazyArray] = field(default_factory=dict)
    """The embedding rows of trainable tokens, keyed by the name of the base model's weight."""
    outer_prefixes: Mapping[str, str] = field(default_factory=dict)
    """For each weight name whose tensors have something before PEFT's prefix, that text, such as `thinker.`."""
    extra_files: tuple[ExtraFile, ...] = ()
    unrecognised: tuple[str, ...] = ()
    """The names of the tensors that are not plain LoRA."""
    path_from_base: Callable[[str], str] = str
    """Converts a module path of the base model to the spelling that this format uses."""

    @property
    def is_peft_lora(self) -> bool:
        return self.format == "peft" and self.settings.other_method is None

    @property
    def valid_modules(self) -> list[LoraModule]:
        """List the modules whose A and B can be multiplied."""
        return [module for module in self.modules if module.can_multiply]

    def weight_names(self) -> Iterator[str]:
        """Yield the names of the base model's weights that this adapter updates or replaces."""
        yield from (module.weight_name for module in self.modules)
        yield from self.full_weights
        yield from self.token_rows
