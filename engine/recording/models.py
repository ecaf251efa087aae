"""Finds the models and optimizers that exist in the process. The search is slow, so it is kept for rare events."""

import gc
import re
from collections.abc import Iterator
from typing import TypeVar

from torch import Tensor, nn

_T = TypeVar("_T")
_WRAPPERS = re.compile(r"\b(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")


def live_instances(kind: type[_T]) -> list[_T]:
    # Not `isinstance`, which asks an object for its `__class__` and so wakes lazy proxies.
    objects = gc.get_objects()
    kinds = {each for each in set(map(type, objects)) if issubclass(each, kind)}
    return [each for each in objects if type(each) in kinds]


def live_models() -> list[nn.Module]:
    """Return the modules that are not part of another, the largest first. Some may be only half built."""
    modules = [each for each in live_instances(nn.Module) if "_modules" in vars(each)]
    children = {id(child) for module in modules for child in module._modules.values()}
    models = [module for module in modules if id(module) not in children]
    return sorted(models, key=lambda model: -sum(1 for _ in model.parameters()))


def live_parameters() -> Iterator[nn.Parameter]:
    for model in live_models():
        yield from (each for each in model.parameters() if not nn.parameter.is_lazy(each))


def names_of(parameters: list[Tensor]) -> list[str]:
    """Return the names of those parameters that are in a model, as its checkpoint has them and in its order."""
    wanted, names = set(map(id, parameters)), []
    for model in live_models():
        while isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
            model = model.module
        for name, parameter in model.named_parameters():
            if id(parameter) in wanted:
                wanted.remove(id(parameter))
                names.append(_WRAPPERS.sub("", name))
    return names
