"""Reads PEFT's adapter_model files. It accepts tensor names that PEFT would skip, and the checks report those."""

from dataclasses import replace

from weighbridge.engine.adapters import keys
from weighbridge.engine.adapters.adapter import Adapter, LoraModule
from weighbridge.engine.adapters.settings import LoraSettings, path_suffixes
from weighbridge.engine.checkpoints.checkpoint import Checkpoint

from .grouping import ArraysByRole

NAME = "peft"


def matches(checkpoint: Checkpoint) -> bool:
    return True


def read(raw: Adapter) -> Adapter:
    settings = LoraSettings(raw.config)
    if settings.other_method:
        return replace(raw, settings=settings, unrecognised=tuple(raw.tensors))
    groups: dict[tuple[str, int], ArraysByRole] = {}
    full_weights, token_rows, embedding_paths = {}, {}, set()
    for name, array in raw.tensors.items():
        key = keys.parse(name)
        if key.role == "full_weight":
            full_weights[key.path] = array
        elif key.role == "token_rows":
            token_rows[f"{key.path}.weight"] = array
        elif key.role != "spare_copy":
            groups.setdefault((key.path, key.depth), {})[key.role] = array
            if key.is_embedding:
                embedding_paths.add(key.path)
    modules = tuple(
        _make_module(settings, path, depth, arrays, is_embedding=path in embedding_paths)
        for (path, depth), arrays in groups.items()
    )
    arrays_by_weight = {module.weight_name: module.arrays[0] for module in modules} | full_weights | token_rows
    outer_prefixes = {
        name: prefix for name, array in arrays_by_weight.items() if (prefix := keys.parse(array.name).outer_prefix)
    }
    return replace(
        raw,
        settings=settings,
        modules=modules,
        full_weights=full_weights,
        token_rows=token_rows,
        outer_prefixes=outer_prefixes,
    )


def _make_module(
    settings: LoraSettings, path: str, depth: int, arrays: ArraysByRole, *, is_embedding: bool
) -> LoraModule:
    parameter = _target_parameter(settings, path, depth)
    path = f"{path}.{parameter}" if parameter else path
    a, rank, alpha = arrays.get("a"), settings.rank_of(path), settings.alpha_of(path)
    rows = a.shape[0] if a and len(a.shape) > 1 else 0
    experts = max(rows // rank, 1) if rank and parameter not in (None, "weight") and not rows % rank else 1
    # If the config and the tensors disagree, the tensors' rank is the one that training used.
    scale = settings.scale(alpha, rows // experts or rank)
    tensors = (a, arrays.get("b"), arrays.get("magnitude"), arrays.get("bias"))
    return LoraModule(path, *tensors, scale, rank, alpha, experts, is_embedding, is_parameter=parameter is not None)


def _target_parameter(settings: LoraSettings, path: str, depth: int) -> str | None:
    """Return the name of the parameter that a LoRA at this nesting depth adapts, or None if there is none.

    PEFT nests one wrapper for each of a module's `target_parameters`, and the tensor names show only the depth. The
    outermost wrapper, at depth 0, is for the module's last parameter, and models define `down_proj` last.

    An entry that is a bare parameter name belongs to the fused experts, and not to a layer like `shared_expert_gate`.
    """
    owners = {*path_suffixes(path), *([""] if path.endswith("experts") else [])}
    entries = (entry.rpartition(".") for entry in settings.get("target_parameters", ()))
    names = sorted({name for owner, _, name in entries if owner in owners}, key=lambda name: ("down" in name, name))
    return names[-1 - depth] if depth < len(names) else None
