"""Figures by layer and module, and the ones that stand out."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from weighbridge.engine.api.results.analysis import LayerPoint
from weighbridge.engine.checkpoints.names import places

OUTLIER_RATIO = 5.0
_LEAST_LAYERS = 3


def by_layer(values: Mapping[str, float], combine: Callable[[Iterable[float]], float] = max) -> tuple[LayerPoint, ...]:
    """One point for each layer and module. An outlier is several times its module's median over the layers."""
    cells: dict[tuple[int | None, str], list[str]] = defaultdict(list)
    for name, place in places({name: name.removesuffix(".weight") for name in values}).items():
        cells[place].append(name)
    combined = {place: combine(values[name] for name in names) for place, names in cells.items()}
    peers: dict[str, list[float]] = defaultdict(list)
    for (_, module), value in combined.items():
        peers[module].append(value)
    medians = {module: statistics.median(own) for module, own in peers.items() if len(own) >= _LEAST_LAYERS}
    return tuple(
        LayerPoint(
            layer,
            module,
            max(cells[layer, module], key=values.__getitem__),
            value,
            value > OUTLIER_RATIO * medians.get(module, value),
        )
        for (layer, module), value in combined.items()
    )
