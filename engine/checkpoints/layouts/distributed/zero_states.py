"""Reads DeepSpeed's model_states and optim_states files."""

from dataclasses import dataclass
from typing import Any

from weighbridge.engine.checkpoints.formats.pickled_values import View
from weighbridge.engine.checkpoints.formats.pickles import TorchFile
from weighbridge.engine.checkpoints.stored import StoredTensor

from .reading import as_size, as_sizes

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class ModelStates:
    """A model_states file. `groups` has the shapes of the trained parameters, in the optimizer's order.

    `module` is the model's state dict, whose parameters are empty in stage 3. `shared` maps a tied parameter's name to
    that of the parameter that is stored.
    """

    file: str
    module: dict[str, StoredTensor]
    groups: list[Shapes]
    frozen_shapes: Shapes
    frozen: dict[str, StoredTensor]
    buffers: frozenset[str]
    shared: dict[str, str]
    step: int
    world_size: int
    is_model_parallel: bool

    @classmethod
    def read(cls, file: TorchFile) -> "ModelStates":
        state = file.pickle.value
        groups = state.get("param_shapes") or []
        # Under sequence parallelism, mp_world_size counts ranks that each hold the whole model.
        degrees = state.get("checkpoint_parallel_dimensions") or {"mp": state.get("mp_world_size") or 1}
        return cls(
            file.path.name,
            _tensors(file, state["module"]),
            [_shapes(group) for group in ([groups] if isinstance(groups, dict) else groups)],
            _shapes(state.get("frozen_param_shapes")),
            _tensors(file, state.get("frozen_param_fragments")),
            frozenset(map(str, state.get("buffer_names") or ())),
            {str(alias): str(name) for alias, name in dict(state.get("shared_params") or {}).items()},
            as_size(state.get("global_steps") or 0),
            as_size(state.get("dp_world_size") or 1),
            max(degrees.values()) > 1 or bool(state.get("ds_autoep_layers") or state.get("autoep_layers")),
        )


@dataclass(frozen=True)
class MasterWeights:
    """The float32 weights in one rank's optim_states file: a flat partition of each parameter group.

    `paddings` has the number of unused elements after each parameter of each group, if there are any.
    """

    file: str
    partitions: list[StoredTensor]
    partition_count: int
    paddings: list[list[int]]

    @classmethod
    def read(cls, file: TorchFile) -> "MasterWeights":
        state = file.pickle.value["optimizer_state_dict"]
        views = state.get("single_partition_of_fp32_groups") or state.get("fp32_flat_groups") or []
        partitions = [file.locate("a float32 partition", view) for view in views if view is not None]
        if any(each.strides for each in partitions):
            raise ValueError("a partition is not flat")
        counts = state["partition_count"]
        paddings = [list(map(as_size, group)) for group in state.get("param_alignment_paddings") or ()]
        return cls(file.path.name, partitions, as_size(max(counts) if isinstance(counts, list) else counts), paddings)


def _tensors(file: TorchFile, views: Any) -> dict[str, StoredTensor]:
    return {str(name): file.locate(str(name), view) for name, view in (views or {}).items() if isinstance(view, View)}


def _shapes(shapes: Any) -> Shapes:
    return {str(name): as_sizes(shape) for name, shape in (shapes or {}).items()}
