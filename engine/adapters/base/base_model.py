"""A base model's weights as PEFT sees them once it is loaded, each with the stored tensors that hold its values."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from weighbridge.engine.adapters.adapter import LayerShape
from weighbridge.engine.adapters.arrays import Floats, LazyArray, Shape
from weighbridge.engine.checkpoints import hyperparameters
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.sources.locate import Source
from weighbridge.engine.util.units import DTYPES

WeightKind = Literal["linear", "head", "conv1d", "embedding", "conv", "transposed", "other"]
"""The layer that a weight belongs to. "conv1d" is GPT-2's linear layer, and "transposed" is experts as [E, in, out]."""
_SUBMODEL_PREFIX = re.compile(r"(?<![^.])(model|language_model|transformer)\.")


@dataclass(frozen=True, slots=True)
class BaseWeight:
    """One weight of the loaded base model."""

    name: str
    shape: Shape
    kind: WeightKind
    tie_owner: str
    """The name of the first weight that shares this one's values, which is its own name if it is not tied."""
    sources: tuple[LazyArray, ...] = ()
    """The stored tensors whose rows, in order, make up this weight. Empty if the values cannot be read that way."""

    @property
    def path(self) -> str:
        return self.name.removesuffix(".weight")

    @property
    def is_tied_copy(self) -> bool:
        """Return whether this weight shares the values of an earlier one, as a tied head shares the embedding's."""
        return self.tie_owner != self.name

    @property
    def is_transposed(self) -> bool:
        """Return whether the weight is stored as [in, out] rather than [out, in]."""
        return self.kind in ("conv1d", "embedding", "transposed")

    @property
    def row_length(self) -> int:
        return math.prod(self.shape[1:] if self.kind == "conv" else self.shape[-1:])

    @property
    def layer_shape(self) -> LayerShape:
        experts = self.shape[0] if len(self.shape) == 3 and self.kind != "conv" else 1
        rows = math.prod(self.shape) // max(experts * self.row_length, 1)
        return LayerShape(experts, *((self.row_length, rows) if self.is_transposed else (rows, self.row_length)))

    def row_blocks(self, source: LazyArray) -> Iterator[Floats]:
        """Yield the values of `source`, a tensor that stores this weight, in blocks of shape [rows, row_length]."""
        for block in [source.read()] if self.kind == "conv" else source.blocks():
            yield block.reshape(-1, self.row_length)


@dataclass(frozen=True)
class BaseModel:
    """An opened base model. `weights` is keyed by the names that one particular adapter would use to refer to them."""

    source: Source
    checkpoint: Checkpoint
    arrays: dict[str, LazyArray]
    """The stored tensors, dequantised if they are in bitsandbytes' 4-bit format."""
    weights: dict[str, BaseWeight]
    aliases: dict[str, BaseWeight] = field(default_factory=dict)
    """Other names under which a loader finds a weight, such as those of an older version of transformers."""
    class_name: str | None = None
    has_exact_names: bool = True
    """False if the adapter may name weights differently, so that a name missing from `weights` proves nothing."""
    missing_from_files: frozenset[str] = frozenset()
    """The names of the weights that no stored tensor loads into."""
    is_text_part: bool = False
    """Whether `weights` are those of a multimodal model's language model alone, as AutoModelForCausalLM loads it."""

    def weight_like(self, name: str) -> BaseWeight | None:
        """Return the weight whose name differs only by prefixes such as `language_model.`, if there is exactly one."""
        weights = self._by_short_name.get(_SUBMODEL_PREFIX.sub("", name), [])
        return weights[0] if len(weights) == 1 else None

    @cached_property
    def _by_short_name(self) -> dict[str, list[BaseWeight]]:
        by_short_name = defaultdict(list)
        for name, weight in self.weights.items():
            by_short_name[_SUBMODEL_PREFIX.sub("", name)].append(weight)
        return by_short_name

    @cached_property
    def dtype(self) -> str | None:
        """Return the dtype of the largest floating-point tensor."""
        floats = (array for array in self.arrays.values() if array.dtype.name in DTYPES)
        largest = max(floats, key=lambda array: array.elements, default=None)
        return largest.dtype.name if largest else None

    @property
    def is_four_bit(self) -> bool:
        """Return whether the files hold bitsandbytes 4-bit weights, which `arrays` has dequantised."""
        return any(".quant_state.bitsandbytes" in name and name not in self.arrays for name in self.checkpoint.by_name)

    @property
    def vocab_size(self) -> int | None:
        return hyperparameters.from_config(self.checkpoint.config).vocabulary
