"""Results of scoring a text."""

from dataclasses import dataclass

from weighbridge.engine.api.findings import Finding


@dataclass(frozen=True, slots=True)
class ModelScores:
    """One model's scores on the text, and the sample that it generated.

    If the model's output holds NaN or Inf, the scores are None and `non_finite_in` names the first module that produced
    such values.
    """

    loss: float | None
    nll: float | None
    perplexity: float | None
    sample: str
    non_finite_in: str | None = None


@dataclass(frozen=True, slots=True)
class Scores:
    """The scores of the base model and of the adapter. `tokens` is the number of tokens that were predicted."""

    name: str
    tokens: int
    prompt: str
    base: ModelScores
    adapter: ModelScores | None
    verdict: str
    findings: tuple[Finding, ...]
