"""Turns the scores of a base model and its adapter into a one-sentence verdict and findings."""

import math

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.scoring import ModelScores

_MAX_PERPLEXITY_RATIO = 10
_MIN_RELATIVE_LOSS_CHANGE = 1e-5


def compare_scores(base: ModelScores, adapted: ModelScores | None) -> tuple[str, list[Finding]]:
    """Return the verdict, with a finding if an output is not finite, or if the adapter does nothing or much harm."""
    if findings := non_finite_output(base, adapted):
        return findings[0].message, findings
    assert base.nll is not None and base.perplexity is not None
    if not (adapted and adapted.nll is not None):
        return f"The perplexity is {base.perplexity:,.2f}.", []
    if is_same_loss(adapted.nll, base.nll):
        verdict = "The adapter has no effect: the loss is the same as the base model's."
        remedy = "Run `weighbridge check` on the adapter, with --base."
        return verdict, [Finding("error", Code.ADAPTER_NO_EFFECT, None, verdict, remedy)]
    direction = "lowers" if adapted.nll < base.nll else "raises"
    verdict = f"The adapter {direction} the perplexity from {base.perplexity:,.2f} to {adapted.perplexity:,.2f}."
    if adapted.nll - base.nll < math.log(_MAX_PERPLEXITY_RATIO):
        return verdict, []
    message = (
        f"With the adapter, the perplexity is over {_MAX_PERPLEXITY_RATIO}× the base model's, so the model most likely "
        "generates garbage."
    )
    remedy = (
        "Run `weighbridge check` on the adapter, with --base. If lora_alpha is not the value used in training, set it "
        "with `weighbridge repair --alpha`."
    )
    return verdict, [Finding("warning", Code.ADAPTER_MUCH_WORSE, None, message, remedy)]


def is_same_loss(loss: float, reference: float) -> bool:
    """Return whether two losses differ by no more than rounding."""
    return abs(loss - reference) <= _MIN_RELATIVE_LOSS_CHANGE * reference


def non_finite_output(base: ModelScores | None, adapted: ModelScores | None) -> list[Finding]:
    """Return an error for the first of the two models whose output holds NaN or Inf, if there is one."""
    for scores, subject, remedy in (
        (
            base,
            "The base model's output",
            "Run `weighbridge check` on the base model, or score it in bfloat16 or float32.",
        ),
        (adapted, "With the adapter, the output", "Go back to an earlier checkpoint, or retrain."),
    ):
        if scores and scores.non_finite_in:
            message = f"{subject} holds NaN or Inf, which first appears in {scores.non_finite_in}."
            return [Finding("error", Code.OUTPUT_NOT_FINITE, None, message, remedy, scores.non_finite_in)]
    return []
