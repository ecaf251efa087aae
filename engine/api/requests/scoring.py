"""The requests to score a text."""

from dataclasses import dataclass
from typing import Annotated

from weighbridge.engine.api.options import COUNT, DTYPE, Option
from weighbridge.engine.api.results.scoring import RunScores, Scores

from .base import DeviceName, JobSpec, Request, checkpoint_argument


@dataclass(frozen=True)
class Scoring:
    """The model, the text and the settings, which both kinds of scoring share."""

    path: Annotated[str, checkpoint_argument("MODEL")]
    text: Annotated[
        str, Option("The text to score: plain text, or JSONL of texts or chat messages.", metavar="FILE", reads="file")
    ]
    adapter: Annotated[
        str | None,
        Option(
            "Also score the model with this adapter, or with a training run's checkpoints.",
            metavar="ADAPTER",
            reads="checkpoint",
        ),
    ] = None
    tokens: Annotated[int, Option("The maximum sequence length.", syntax=COUNT, minimum=2)] = 1024
    max_tokens: Annotated[
        int,
        Option(
            "The maximum number of tokens to score, from the start of the text.",
            flags=("--most-tokens",),
            label="Tokens to score",
            syntax=COUNT,
            minimum=2,
        ),
    ] = 16384
    label_smoothing: Annotated[
        float, Option("Label smoothing for the loss. The NLL is never smoothed.", minimum=0, maximum=0.99)
    ] = 0.0
    prompt: Annotated[str | None, Option("The prompt for the samples; by default the start of the text.")] = None
    dtype: Annotated[
        str | None, Option("The dtype to compute in; by default the model's, or fp32 on a CPU.", syntax=DTYPE)
    ] = None
    device: DeviceName = "auto"
    encoding: Annotated[
        str | None,
        Option("The text file's encoding, such as cp1251 or shift_jis. By default it is detected.", metavar="NAME"),
    ] = None


@dataclass(frozen=True)
class Score(Scoring, Request[Scores]):
    """Compute a model's loss on a text and generate a short sample, without and with an adapter."""

    job = JobSpec("score:score", "scoring a text", command="score")


@dataclass(frozen=True)
class ScoreRun(Scoring, Request[RunScores]):
    """Compute the loss on a text with each checkpoint of the training run whose folder is `adapter`."""

    job = JobSpec("score:score_run", "comparing a run's checkpoints", command="score --compare")
