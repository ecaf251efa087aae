"""Keeps a trainer from affecting anything outside the job. Trainers expect to have a process to themselves."""

import logging
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import huggingface_hub.constants
import torch
import transformers
from accelerate.state import AcceleratorState, GradientState
from accelerate.utils import patch_environment


@contextmanager
def isolated(device: torch.device) -> Iterator[str]:
    """Yield a temporary output folder. A trainer that is made in the block runs alone, silently and offline."""
    with ExitStack() as stack:
        stack.callback(_reset_singletons)
        stack.enter_context(_silenced())
        hub: Any = huggingface_hub.constants
        stack.callback(setattr, hub, "HF_HUB_DISABLE_TELEMETRY", hub.HF_HUB_DISABLE_TELEMETRY)
        hub.HF_HUB_DISABLE_TELEMETRY = True  # TRL reports each trainer that is built.
        alone = {"LOCAL_RANK": -1, "WORLD_SIZE": 1, "ACCELERATE_TORCH_DEVICE": device}
        stack.enter_context(patch_environment(**alone, ACCELERATE_MIXED_PRECISION="no"))
        yield stack.enter_context(tempfile.TemporaryDirectory(prefix="weighbridge-"))


@contextmanager
def _silenced() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"), ExitStack() as stack:
        stack.callback(transformers.logging.set_verbosity, transformers.logging.get_verbosity())
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        if (datasets := sys.modules.get("datasets")) and datasets.is_progress_bar_enabled():
            stack.callback(datasets.enable_progress_bars)
            datasets.disable_progress_bars()
        yield


def _reset_singletons() -> None:
    """Reset the global state that a Trainer leaves behind.

    That is accelerate's device and precision, and bitsandbytes' list of the embeddings to update in 32 bits.
    """
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()
    if bitsandbytes := sys.modules.get("bitsandbytes"):
        bitsandbytes.optim.GlobalOptimManager.get_instance().initialize()
