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


@dataclass(frozen=True, slots=True)
class CheckpointScores:
    """The scores of one checkpoint of a training run. `step` is None for the final adapter, in the run's own folder.

    If the checkpoint was skipped, the scores are None and `skipped` says why.
    """

    name: str
    step: int | None
    path: str
    loss: float | None = None
    nll: float | None = None
    perplexity: float | None = None
    skipped: Finding | None = None


@dataclass(frozen=True, slots=True)
class RunScores:
    """The scores of a base model and of a training run's checkpoints on one text.

    `checkpoints` are those of the run's `checkpoint_count` that have been scored or skipped so far, in training order.
    `best` is the one with the lowest NLL, or None if none has a lower NLL than the base model.
    """

    name: str
    run: str
    text: str
    tokens: int
    base: ModelScores
    checkpoint_count: int
    checkpoints: tuple[CheckpointScores, ...] = ()
    best: CheckpointScores | None = None
    verdict: str = ""
    findings: tuple[Finding, ...] = ()
