"""Recognises an evaluation by Trainer that needs only the loss, so that its logits need never be computed."""

import inspect


def trainer_discards_logits() -> bool:
    """Return whether the caller is Trainer, evaluating with `prediction_loss_only`.

    Trainer does not pass that setting to the model, so it is read from the call of `prediction_step` that is running.
    """
    frame = inspect.currentframe()
    while frame:
        if frame.f_code.co_name == "prediction_step" and frame.f_globals["__name__"] == "transformers.trainer":
            return bool(frame.f_locals.get("prediction_loss_only"))
        frame = frame.f_back
    return False
