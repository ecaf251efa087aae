"""Computes the statistics of one tensor, or the norms and largest values of every layer."""

from weighbridge.engine.analysis.statistics import describe_tensor
from weighbridge.engine.analysis.survey import survey_layers
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.requests import DescribeTensor, SurveyLayers
from weighbridge.engine.api.results.analysis import LayerSurvey, TensorStatistics
from weighbridge.engine.sources.locate import open_source

from .workspace import Workspace


def describe(request: DescribeTensor, _: Workspace) -> Job[TensorStatistics]:
    checkpoint = (yield from open_source(request.path))[1]
    return (yield from describe_tensor(checkpoint, request.tensor, request.file))


def survey(request: SurveyLayers, _: Workspace) -> Job[LayerSurvey]:
    checkpoint = (yield from open_source(request.path))[1]
    return (yield from survey_layers(checkpoint))
