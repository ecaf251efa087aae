"""The request to describe what a model has besides its weights."""

from dataclasses import dataclass

from weighbridge.engine.api.results.description import ModelDescription

from .base import CheckpointPath, JobSpec, Request


@dataclass(frozen=True)
class DescribeModel(Request[ModelDescription]):
    """List a model's config and special tokens, and render its chat template. No weights are read or downloaded."""

    job = JobSpec("describe_model:describe_model", "reading a model's config and tokenizer", command="describe")

    path: CheckpointPath
