"""Results of scoring a text."""

from dataclasses import dataclass

from weighbridge.engine.api.findings import Finding


@dataclass(frozen=True, slots=True)
class Marks:
    """The figures are None if the output is not finite, and `non_finite_in` is then the first module at fault."""

    loss: float | None
    nll: float | None
    perplexity: float | None
    sample: str
    non_finite_in: str | None = None


@dataclass(frozen=True, slots=True)
class Scores:
    """`tokens` counts those that were predicted."""

    name: str
    tokens: int
    prompt: str
    base: Marks
    adapter: Marks | None
    verdict: str
    findings: tuple[Finding, ...]
