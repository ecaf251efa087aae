"""Requests to measure and compare tensors' values."""

from dataclasses import dataclass
from typing import Annotated

from weighbridge.engine.api.options import Option
from weighbridge.engine.api.results.analysis import Difference, LayerSurvey, TensorStatistics

from .base import CheckpointPath, JobSpec, Request, checkpoint_argument


@dataclass(frozen=True)
class DescribeTensor(Request[TensorStatistics]):
    """Compute one tensor's statistics. `file` picks the shard, if two shards have a tensor of that name."""

    job = JobSpec("look_inside:describe", "measuring a tensor", command="stats")

    path: CheckpointPath
    tensor: Annotated[str, Option("A tensor's name, as `inspect` lists it.", positional=True, metavar="TENSOR")]
    file: str | None = None


@dataclass(frozen=True)
class SurveyLayers(Request[LayerSurvey]):
    """Compute the norm and the largest value of every module, layer by layer."""

    job = JobSpec("look_inside:survey", "measuring the layers", command="stats")

    path: CheckpointPath


@dataclass(frozen=True)
class Diff(Request[Difference]):
    """Compare two checkpoints tensor by tensor."""

    job = JobSpec("diff:diff", "comparing two checkpoints", command="diff")

    a: Annotated[str, checkpoint_argument("A")]
    b: Annotated[str, checkpoint_argument("B", "The checkpoint to compare with A. Changes are reported from A to B.")]
