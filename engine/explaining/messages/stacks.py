"""Finds the user's own line, and the phase of training, in a call stack. Stacks are listed innermost frame first."""

import re
from collections.abc import Sequence
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

_PYTHON = re.compile(r"\.pyw?$|^<|^Cell |ipykernel")
_TORCH = re.compile(
    r"(?:-packages|pytorch)/torch/|(?:^|/)torch/(?:nn|optim|autograd|cuda|amp|utils|distributed|_\w+)[/.]"
    r"|torchinductor|^<(?!ipython|stdin|string|cell)"
)
_LIBRARY = re.compile(r"(?:site|dist)-packages/|/lib(?:64)?/python\d|/Lib/|/src/(?:transformers|peft|accelerate)/")


class Frame(NamedTuple):
    file: str
    line: int | None
    function: str

    def __str__(self) -> str:
        return self.file + (f":{self.line}" if self.line else "") + (f" ({self.function})" if self.function else "")


class Phase(Enum):
    """A part of a run, with the words that place an error in it."""

    BACKWARD = "in the backward pass"
    LOADING = "while loading the model"
    EVALUATION = "in evaluation"
    SAVING = "while saving"
    LOSS = "while computing the loss"
    FORWARD = "in the forward pass"
    OPTIMIZER = "in the optimizer's step"


# Each is searched for in "file:function". The first phase with a match wins, since phases nest: backward recomputes
# the forward pass, and an optimizer's closure runs both.
_MARKERS = {
    Phase.BACKWARD: r":(?:_engine_run_)?backward$|:torch::autograd::Engine::",
    Phase.LOADING: r":(?:from_pretrained|load_state_dict|_move_model_to_device|prepare_model_for_kbit_training)$"
    r"|/module\.py:(?:_apply|to|cuda)$|/serialization\.py:load$",
    Phase.EVALUATION: r":_?(?:run_|do_)?(?:eval(?:uate|uation)?|valid(?:ate|ation)|predict(?:ion)?)"
    r"(?:_(?:step|loop|model|epoch|one_epoch))?$",
    Phase.SAVING: r":_?save(?:_(?:pretrained|checkpoint|model))?$",
    Phase.LOSS: r":(?:\w*cross_entropy\w*|ForCausalLMLoss|nll_loss|kl_div|selective_log_softmax)$"
    r"|/loss(?:_utils)?\.py:",
    Phase.FORWARD: r":forward$",
    Phase.OPTIMIZER: r"/optim/(?!lr_scheduler)\w+\.py:|/optimizer\.py:step$",
}


def phase_of(stack: Sequence[Frame]) -> Phase | None:
    places = "\n".join(f"{frame.file}:{frame.function}" for frame in stack).replace("\\", "/")
    return next((phase for phase, marker in _MARKERS.items() if re.search(marker, places, re.MULTILINE)), None)


def users_frame(stack: Sequence[Frame]) -> Frame | None:
    """Return the innermost Python frame in the user's code, or else in a library, or else in torch."""
    in_python = (frame for frame in stack if _distance_from_user(frame.file) is not None)
    return min(in_python, key=lambda frame: _distance_from_user(frame.file) or 0, default=None)


@lru_cache(maxsize=4096)
def _distance_from_user(file: str) -> int | None:
    """Return 0 for the user's file, 1 for a library's, 2 for torch's or generated code, and None for C++."""
    file = file.replace("\\", "/")
    if not _PYTHON.search(file):
        return None
    return 2 if _TORCH.search(file) else 1 if _LIBRARY.search(file) else 0
