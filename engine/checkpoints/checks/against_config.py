"""Compares a checkpoint with its config, by a trial load of its tensor names and shapes in transformers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints import limits
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.corrections import Outcome
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG
from weighbridge.engine.checkpoints.quantisation import is_quantised, unquantised_shapes, without_quantisation
from weighbridge.engine.checkpoints.wrappers import Unwrapping, find_unwrapping, with_names
from weighbridge.engine.runtime import helper_processes

from .config.architecture import architecture_mismatch, language_model_only, unbuildable
from .config.custom_code import absent_files, check_custom_code, has_own_model_class
from .config.draft_layers import check_draft_layers
from .config.naming import naming_fault, rival_copies, with_nesting_corrected
from .config.tensors import is_complete, tensor_findings
from .config.trial import Trial
from .config.tying import check_tying, find_own_head

_LOADING_OPTIONS = (
    "auto_map",
    "transformers_weights",
    "attn_implementation",
    "_attn_implementation",
    "experts_implementation",
    "_experts_implementation",
    "_attn_implementation_internal",
    "_experts_implementation_internal",
)


def applies(checkpoint: Checkpoint) -> bool:
    """Return whether the checkpoint is a Hugging Face model that has tensors, and a config that says what it is."""
    config = checkpoint.config
    lacks_only_its_type = config.get("architectures") and "auto_map" not in config
    is_described = checkpoint.naming == "transformers" and (
        isinstance(config.get("model_type"), str) or lacks_only_its_type
    )
    return bool(checkpoint.kind == "model" and is_described and checkpoint.tensors)


def buildable_config(config: dict[str, Any]) -> dict[str, Any]:
    """Return a config that transformers can build safely: without quantisation, custom code or kernel choices.

    Raises `LimitExceeded` if it has too many layers or experts.
    """
    limits.require_buildable(config, MODEL_CONFIG)
    return {
        key: _with_floats(value) for key, value in without_quantisation(config).items() if key not in _LOADING_OPTIONS
    }


def _with_floats(value: Any) -> Any:
    """Decode the floats that JSON lacks. transformers writes infinity as `{"__float__": "Infinity"}`."""
    if isinstance(value, dict):
        is_float = value.keys() == {"__float__"} and value["__float__"] in ("Infinity", "-Infinity", "NaN")
        return float(value["__float__"]) if is_float else {key: _with_floats(each) for key, each in value.items()}
    return [_with_floats(each) for each in value] if isinstance(value, list) else value


def unwrapping_of(checkpoint: Checkpoint) -> Unwrapping:
    return find_unwrapping(checkpoint, has_own_code=has_own_model_class(checkpoint.config))


@contextmanager
def comparing(checkpoint: Checkpoint) -> Iterator[Callable[[], Job[list[Outcome]]]]:
    """Start the trial load in a helper process, and yield a generator function that waits for it.

    That function returns the findings about the config and the tensors' names and shapes, and their fixes.
    """
    unwrapping = unwrapping_of(checkpoint)
    plain = unwrapping.applied_to(checkpoint)
    with trying(plain) as answer:

        def wait() -> Job[list[Outcome]]:
            own_head = yield from find_own_head(plain)
            trial = Trial(**(yield from answer()))
            nesting = with_nesting_corrected(plain, trial.renames)
            return [
                *naming_fault(checkpoint, unwrapping, nesting),
                *_judge(with_names(plain, nesting), trial),
                *check_custom_code(checkpoint, trial),
                *(check_tying(checkpoint, own_head, trial) if own_head else ()),
                *(check_draft_layers(plain) if is_complete(plain) and not _is_for_mlx(plain) else ()),
            ]

        yield wait


@contextmanager
def trying(checkpoint: Checkpoint) -> Iterator[Callable[[], Job[dict[str, Any]]]]:
    """Start the trial load alone. It needs only names and shapes, and its answer is kept for the same question."""
    shapes, packed = unquantised_shapes(checkpoint)
    config, may_rename = buildable_config(checkpoint.config), not _has_own_names(checkpoint)
    arguments = (config, dict(sorted(shapes.items())), sorted(packed), may_rename)
    with helper_processes.ask_helper("checkpoints.checks.trial_load", arguments, "Comparing with the config") as answer:
        yield answer


def _is_for_mlx(checkpoint: Checkpoint) -> bool:
    return checkpoint.metadata.get("format") == "mlx"


def _has_own_names(checkpoint: Checkpoint) -> bool:
    """Return whether the tensors may be meant for another class than transformers' own, which names them otherwise."""
    return _is_for_mlx(checkpoint) or has_own_model_class(checkpoint.config)


def _judge(checkpoint: Checkpoint, trial: Trial) -> Iterator[Outcome]:
    """Report what stops the config's model from being built, or else from loading these tensors."""
    has_own_code = has_own_model_class(checkpoint.config)
    if trial.needs_other_code and absent_files(checkpoint.companion_folder, checkpoint.config):
        return  # The absent code is the cause, and has a finding of its own.
    if _is_for_mlx(checkpoint) and (trial.needs_other_code or _differs_in_layout_only(trial)):
        yield _unchecked("the model is in MLX's own layout", "Load it with mlx-lm or mlx-vlm.")
    elif has_own_code and trial.is_native and trial.needs_other_code:
        message = (
            f"The weights do not fit transformers' own {checkpoint.config['model_type']} model. They may fit the code "
            "that auto_map names, which Weighbridge does not run."
        )
        remedy = "Load the model with trust_remote_code=True, if you trust its code. Without that, it does not load."
        yield Finding("warning", Code.CONFIG_UNCHECKED, MODEL_CONFIG, message, remedy)
    elif trial.has_wrong_architecture and not has_own_code:
        yield from architecture_mismatch(checkpoint.config, trial)
        if trial.architecture_fix and trial.was_loaded:
            yield from tensor_findings(checkpoint, trial)
    elif trial.bad_config:
        yield from unbuildable(checkpoint, trial.bad_config)
    elif trial.unknown or trial.unsupported:
        yield _unchecked(trial.unknown or trial.unsupported, "If the architecture is new, update transformers.")
    elif trial.unconvertible and is_quantised(checkpoint):
        yield _unchecked("its experts are quantised", "No action is needed.")
    elif trial.text_class and is_complete(checkpoint):
        yield language_model_only(trial)
    elif rivals := rival_copies(checkpoint, trial):
        yield rivals
    else:
        yield from tensor_findings(checkpoint, trial)


def _differs_in_layout_only(trial: Trial) -> bool:
    """Return whether the misshapen tensors have the right sizes in another order, as MLX stores convolutions."""
    return bool(trial.mismatched) and all(sorted(stored) == sorted(implied) for _, stored, implied in trial.mismatched)


def _unchecked(reason: str, remedy: str) -> Finding:
    message = f"Names and shapes were not compared with the config: {reason}."
    return Finding("note", Code.CONFIG_UNCHECKED, MODEL_CONFIG, message, remedy)
