"""Arranges per-tensor measurements by layer and module, and marks the outliers."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from weighbridge.engine.api.results.analysis import LayerPoint
from weighbridge.engine.checkpoints.names import layers_and_modules

OUTLIER_RATIO = 5.0
_MIN_LAYERS = 3


def by_layer(values: Mapping[str, float], combine: Callable[[Iterable[float]], float] = max) -> tuple[LayerPoint, ...]:
    """Return one point for each layer and module, using `combine` where it has several tensors.

    A point is an outlier if it exceeds `OUTLIER_RATIO` times the median of the same module across the layers.
    """
    names_by_place: dict[tuple[int | None, str], list[str]] = defaultdict(list)
    for name, place in layers_and_modules({name: name.removesuffix(".weight") for name in values}).items():
        names_by_place[place].append(name)
    combined = {place: combine(values[name] for name in names) for place, names in names_by_place.items()}
    values_by_module: dict[str, list[float]] = defaultdict(list)
    for (_, module), value in combined.items():
        values_by_module[module].append(value)
    medians = {
        module: statistics.median(module_values)
        for module, module_values in values_by_module.items()
        if len(module_values) >= _MIN_LAYERS
    }
    return tuple(
        LayerPoint(
            layer,
            module,
            max(names_by_place[layer, module], key=values.__getitem__),
            value,
            value > OUTLIER_RATIO * medians.get(module, value),
        )
        for (layer, module), value in combined.items()
    )
