"""What a trace records. `predict` writes these with torch, and `simulate` reads them without it."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, NamedTuple

from weighbridge.engine.api.results.training import StagePhase

Category = Literal["weights", "gradients", "optimizer", "activations", "mlp", "logits"]
StageKey = tuple[StagePhase, int | None]
"""A phase of a step, and the decoder layer that is running. The layer is None outside the layers."""


@dataclass(slots=True, eq=False)
class Allocation:
    """One tensor's storage, or a buffer that an operation uses internally. `layer` is the layer that allocated it.

    `relay` is set if the tensor is passed to a neighbouring layer, as a layer's outputs and the gradients of its inputs
    are. Corresponding tensors of different layers in one pass have the same `relay`, so that the simulation can free
    the one that each layer received from its own neighbour.
    """

    size_bytes: int
    category: Category
    layer: int | None
    relay: "Relay | None" = None


class Relay(NamedTuple):
    """Identifies a tensor that each layer passes to its neighbour, such as the hidden states or their gradient.

    `direction` is +1 for outputs and −1 for gradients, `sweep` is the number of the forward pass, and `position` is the
    tensor's index among the layer's outputs.
    """

    direction: int
    sweep: int
    position: int


class Change(Enum):
    ALLOCATE = auto()
    FREE = auto()
    ACCUMULATE = auto()
    """The allocation is a parameter's gradient, which is now stored in `.grad` or added to it."""
    FIRST_MATMUL = auto()
    """The forward or the backward thread first needs cuBLAS's workspace, which it then keeps."""


Changes = list[tuple[Change, Allocation]]


class Section(NamedTuple):
    """What happened to memory in one stage."""

    stage: StageKey
    changes: Changes


class PassTrace(NamedTuple):
    """One batch's forward and backward, or forward alone, in the order in which its stages ran.

    `attention` names the attention kernels that ran. `offloaded_bytes` is the host memory that holds layers' inputs.
    """

    sections: list[Section]
    attention: frozenset[str]
    offloaded_bytes: int = 0


class UpdateTrace(NamedTuple):
    """An optimizer's first update of one parameter, which creates its state, and any later update.

    With `is_foreach`, each operation is applied to all the parameters before the next one starts. `paged_bytes` is the
    state in unified memory, which torch does not count and the driver moves to the host when the device is full.
    """

    first: Changes
    later: Changes
    is_foreach: bool
    paged_bytes: int


class Weight(NamedTuple):
    """A parameter or a buffer of the whole model.

    `item_bytes` is the width of an element in forward and backward, and `loaded_item_bytes` its width before any cast.
    A 4-bit weight has elements of half a byte, and `scales_bytes` has the sizes of the tensors stored beside it.
    `is_trained` means that a step on text gives it a gradient.
    """

    name: str
    layer: int | None
    shape: tuple[int, ...]
    item_bytes: float
    loaded_item_bytes: int
    kind: Literal["base", "adapter", "buffer"]
    is_trained: bool
    scales_bytes: tuple[int, ...] = ()


class Inventory(NamedTuple):
    """All of a model's weights, and for each decoder layer the one that was traced in its place."""

    weights: tuple[Weight, ...]
    representatives: tuple[int, ...]
