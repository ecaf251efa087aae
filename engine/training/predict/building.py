"""Builds a transformers model on the meta device, with the modules and dtypes that loading it would give."""

import re
from typing import Any

import torch
import transformers
from torch import nn

from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.kernels.common import dry_run
from weighbridge.engine.runtime.helper_processes import short_message
from weighbridge.engine.training.step.models import supply_token_types

from .substitution import substituted


class UnbuiltTower(nn.Module):
    """Takes the place of a vision tower that needs a package which is not installed, such as timm."""


def build_on_meta(parsed: Any, auto: Any, dtype: torch.dtype) -> Any:
    build_part = transformers.AutoModel.from_config

    def build_or_omit(config: Any, **options: Any) -> Any:
        try:
            return build_part(config, **options)
        except ImportError:
            if config is parsed.get_text_config():
                raise
            return UnbuiltTower()

    try:
        with (
            dry_run.on_device("cpu"),
            substituted(transformers.AutoModel, "from_config", build_or_omit),
            torch.device("meta"),
        ):
            model = _from_config(parsed, auto, dtype)
    except ImportError:
        raise
    except Exception as error:
        message = f"transformers cannot build a {parsed.model_type} model from this config: {short_message(error)}."
        remedy = "A setting is missing or wrong. Compare config.json with the one that the model was published with."
        raise BadRequest(message, remedy=remedy) from error
    model.tie_weights()  # transformers 5.0 leaves this out on the meta device.
    _keep_in_float32(model, dtype)
    supply_token_types(model)
    return model


def _from_config(parsed: Any, auto: Any, dtype: torch.dtype) -> Any:
    """Build the model, from only the text part of the config if its class takes only that, as Llama 4's does.

    `from_pretrained` makes this choice itself, but in transformers 5.0 `from_config` does not.
    """
    text_class, model_class = parsed.sub_configs.get("text_config"), auto._model_mapping[type(parsed)]
    if text_class is None or model_class.config_class is not text_class:
        return auto.from_config(parsed, dtype=dtype)
    text = parsed.get_text_config()
    if (quantisation := getattr(parsed, "quantization_config", None)) is not None:
        text.quantization_config = quantisation
    return model_class._from_config(text, dtype=dtype)


def _keep_in_float32(model: Any, dtype: torch.dtype) -> None:
    """Cast to float32 the weights that `from_pretrained` would keep in float32.

    The model's class lists some modules for any 16-bit dtype, and further ones for float16 alone.
    """
    globs = [*(model._keep_in_fp32_modules_strict or ())]
    if dtype == torch.float16:
        globs += model._keep_in_fp32_modules or ()
    if not globs:
        return
    pattern = re.compile("|".join(glob.replace("*", ".*") for glob in globs))
    for name, tensor in model.state_dict(keep_vars=True).items():
        if tensor.is_floating_point() and pattern.search(name):
            tensor.data = tensor.data.float()
