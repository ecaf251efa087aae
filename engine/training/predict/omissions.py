"""Finds what a real run of a model could do that its trace does not."""

import inspect
import re
from types import ModuleType
from typing import Any, NamedTuple

from torch import nn

from .building import UnbuiltTower

_KERNEL_PACKAGES = {
    "mamba-ssm": re.compile(r'(from |")mamba[_-]ssm\b'),
    "causal-conv1d": re.compile(r'(from |")causal[_-]conv1d\b'),
    "flash-linear-attention": re.compile(r'from fla\b|"fla"'),
}
_MEDIA = {"images": re.compile("vis(ion|ual)|image|vq"), "audio": re.compile("audio|speech|sound")}


class Omissions(NamedTuple):
    """What a plan of this model leaves out.

    With the `kernel_packages` installed, a GPU runs fused kernels in place of the plain torch that was traced. `media`
    are the inputs beside text that the model takes, "images" or "audio". `lacks_towers` means that the weights of their
    encoders are not all counted, because the auto class loads the text part alone or because timm is not installed.
    """

    kernel_packages: tuple[str, ...]
    media: tuple[str, ...]
    lacks_towers: bool


def omissions_of(parsed: Any, model: Any, layers: list[Any], code: list[ModuleType]) -> Omissions:
    """Return what a plan of this model leaves out: optional fused kernels, and inputs other than text.

    `parsed` is the whole config, including any vision or audio part. `code` has the modules that define the layers.
    """
    # State-space and linear-attention layers all have a short convolution. A hybrid's config may have none of them.
    has_convolution = any(isinstance(each, nn.Conv1d) for layer in layers for each in layer.modules())
    source = "".join(map(inspect.getsource, code)) if has_convolution else ""
    parts = " ".join(name for name in parsed.sub_configs if getattr(parsed, name, None) is not None)
    media = tuple(name for name, pattern in _MEDIA.items() if pattern.search(parts))
    is_text_alone = type(model.config) is not type(parsed)
    return Omissions(
        tuple(name for name, pattern in _KERNEL_PACKAGES.items() if pattern.search(source)),
        media,
        bool(media) and (is_text_alone or any(isinstance(each, UnbuiltTower) for each in model.modules())),
    )
