"""PEFT's adapter_model, read as it was meant: the rules say where PEFT itself would read it otherwise."""

from dataclasses import replace

from weighbridge.engine.adapters import keys
from weighbridge.engine.adapters.adapter import Adapter, Module
from weighbridge.engine.adapters.arrays import Array
from weighbridge.engine.adapters.settings import Settings, tails
from weighbridge.engine.checkpoints.checkpoint import Checkpoint

NAME = "peft"


def matches(checkpoint: Checkpoint) -> bool:
    return True


def read(bare: Adapter) -> Adapter:
    settings = Settings(bare.config)
    if settings.other_method:
        return replace(bare, settings=settings, unread=tuple(bare.tensors))
    found: dict[tuple[str, int], dict[str, Array]] = {}
    saved, token_rows, embeddings = {}, {}, set()
    for name, array in bare.tensors.items():
        key = keys.parse(name)
        if key.role == "saved":
            saved[key.path] = array
        elif key.role == "tokens":
            token_rows[f"{key.path}.weight"] = array
        elif key.role != "spare":
            found.setdefault((key.path, key.depth), {})[key.role] = array
            if key.is_embedding:
                embeddings.add(key.path)
    modules = tuple(_module(settings, path, depth, roles, path in embeddings) for (path, depth), roles in found.items())
    return replace(bare, settings=settings, modules=modules, saved=saved, token_rows=token_rows)


def _module(settings: Settings, path: str, depth: int, roles: dict[str, Array], is_embedding: bool) -> Module:
    parameter = _parameter(settings, path, depth)
    path = f"{path}.{parameter}" if parameter else path
    a, rank, alpha = roles.get("a"), settings.rank_of(path), settings.alpha_of(path)
    rows = a.shape[0] if a and len(a.shape) > 1 else 0
    experts = max(rows // rank, 1) if rank and parameter not in (None, "weight") and not rows % rank else 1
    # Where the config's rank is wrong, the tensors' is the one that was trained.
    scale = settings.scale(alpha, rows // experts or rank)
    arrays = (a, roles.get("b"), roles.get("magnitude"), roles.get("bias"))
    return Module(path, *arrays, scale, rank, alpha, experts, is_embedding, parameter is not None)


def _parameter(settings: Settings, path: str, depth: int) -> str | None:
    """The keys do not name it. The module's last parameter is outermost, and models have `down_proj` last."""
    owners = {*tails(path), *([""] if "expert" in path.rpartition(".")[2] else [])}
    entries = (entry.rpartition(".") for entry in settings.get("target_parameters", ()))
    names = sorted({name for owner, _, name in entries if owner in owners}, key=lambda name: ("down" in name, name))
    return names[-1 - depth] if depth < len(names) else None
