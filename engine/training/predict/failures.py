"""Turns whatever goes wrong in torch, transformers or PEFT during a trace into an error that names the cause."""

import logging
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException

from weighbridge.engine.api.errors import Unsupported, WeighbridgeError
from weighbridge.engine.runtime import requirements
from weighbridge.engine.runtime.helper_processes import short_message
from weighbridge.engine.training.step.models import refuse_past_positions

_OTHER_INPUTS = re.compile(r"required positional argument|pixel_values|inputs_embeds|input_features")
_MIXED_DTYPES = re.compile(r"expected scalar type|same dtype")


@contextmanager
def explaining_failures(config: dict[str, Any], tokens: int) -> Iterator[None]:
    """Explain a failure to trace the model of this config, with sequences of this length."""
    fake_log = logging.getLogger("torch._subclasses.fake_tensor")
    fake_log.disabled = True  # It prints the traceback of whatever it raises.
    try:
        yield
    except (WeighbridgeError, ImportError):
        raise
    except Exception as error:
        raise _explained(error, config, tokens) from error
    finally:
        fake_log.disabled = False


def _explained(error: Exception, config: dict[str, Any], tokens: int) -> WeighbridgeError:
    place, cause = _failing_module(error), short_message(error)
    if isinstance(error, DataDependentOutputException | DynamicOutputShapeException):
        message = f"This model cannot be planned: what {place} allocates depends on the values of its tensors."
        return Unsupported(message, remedy="Measure a few steps of the real run instead.")
    if too_old := requirements.as_missing_package(error):
        return too_old
    if isinstance(error, TypeError | ValueError) and _OTHER_INPUTS.search(cause):
        message = f"This model does not run on text alone, and only text is planned: {cause}."
        return Unsupported(message, remedy="Plan the language model that it is built on, as a lower bound.")
    if _MIXED_DTYPES.search(cause):
        message = f"transformers cannot run this model in this dtype, because {place} mixes two: {cause}."
        return Unsupported(message, remedy="Train it in float32, or with float32 weights under autocast.")
    if tokens:
        refuse_past_positions(tokens, config)
    remedy = (
        "Compare config.json with the one that the model was published with. If they agree and a real step works, "
        "please report this message."
    )
    return Unsupported(f"A step of this model fails in {place}: {cause}.", remedy=remedy)


def _failing_module(error: Exception) -> str:
    """Return the class of the innermost transformers module that was running."""
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    classes = [type(each) for each in owners if isinstance(each, nn.Module)]
    return next((each.__name__ for each in reversed(classes) if each.__module__.startswith("transformers.")), "torch")
