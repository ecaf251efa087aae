"""An adapter in one form, whatever its format."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .arrays import Array, Floats
from .settings import Settings


class Features(NamedTuple):
    experts: int
    outputs: int
    inputs: int


@dataclass(frozen=True, slots=True)
class Module:
    """One update, s·BA. The factors are laid out as PEFT has them: A [E·r, in] and B [out, E·r], for E experts.

    `path` is that of a module in the base, or of a bare parameter. `rank` and `alpha` are what the config says.
    """

    path: str
    a: Array | None = None
    b: Array | None = None
    magnitude: Array | None = None
    bias: Array | None = None
    scale: float | None = None
    rank: int | None = None
    alpha: float | None = None
    experts: int = 1
    is_embedding: bool = False
    is_parameter: bool = False

    @property
    def arrays(self) -> list[Array]:
        return [array for array in (self.b, self.a, self.magnitude, self.bias) if array]

    @property
    def weight_name(self) -> str:
        return self.path if self.is_parameter else f"{self.path}.weight"

    @property
    def pair(self) -> tuple[Array, Array]:
        assert self.a and self.b
        return self.a, self.b

    @property
    def has_matrices(self) -> bool:
        return all(factor and len(factor.shape) > 1 and factor.elements for factor in (self.a, self.b))

    @property
    def can_multiply(self) -> bool:
        if not self.has_matrices:
            return False
        a, b = self.pair
        return a.shape[0] == math.prod(b.shape[1:]) and not a.shape[0] % self.experts

    @property
    def stored_rank(self) -> int:
        return self.pair[0].shape[0] // self.experts

    @property
    def features(self) -> Features:
        a, b = self.pair
        return Features(self.experts, b.shape[0], math.prod(a.shape[1:]))

    def factors(self) -> tuple[Floats, Floats]:
        """A [E, r, in] and B [E, out, r]. An expert has adjacent rows of A, but every E-th column of B."""
        (a, b), (experts, outputs, inputs) = self.pair, self.features
        return a.read().reshape(experts, -1, inputs), b.read().reshape(outputs, -1, experts).transpose(2, 0, 1)


@dataclass(frozen=True)
class Adapter:
    """`saved` has the whole tensors that replace the base's, and `token_rows` the rows that do, by the base's names.

    `unread` names what is not plain LoRA, and `spell` writes a path of the base as this format does.
    """

    format: str
    file: Path
    tensors: Mapping[str, Array]
    config: dict[str, Any]
    metadata: dict[str, Any]
    settings: Settings = field(default_factory=Settings)
    modules: tuple[Module, ...] = ()
    saved: Mapping[str, Array] = field(default_factory=dict)
    token_rows: Mapping[str, Array] = field(default_factory=dict)
    unread: tuple[str, ...] = ()
    spell: Callable[[str], str] = str

    @property
    def is_peft_lora(self) -> bool:
        return self.format == "peft" and self.settings.other_method is None

    @property
    def pairs(self) -> list[Module]:
        return [module for module in self.modules if module.can_multiply]

    def weight_names(self) -> Iterator[str]:
        """Those of the base that it touches."""
        yield from (module.weight_name for module in self.modules)
        yield from self.saved
        yield from self.token_rows
