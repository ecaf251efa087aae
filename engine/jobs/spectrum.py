"""The job that computes the singular values of one LoRA module's update."""

from weighbridge.engine.adapters import formats
from weighbridge.engine.adapters.spectrum import spectrum_of
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.requests import ComputeSpectrum
from weighbridge.engine.api.results.adapters import Spectrum
from weighbridge.engine.checkpoints.adapter_detection import with_detected_kind
from weighbridge.engine.sources.locate import open_source

from .workspace import Workspace


def decompose(request: ComputeSpectrum, _: Workspace) -> Job[Spectrum]:
    """Return the singular values and the effective rank of the requested module's update."""
    checkpoint = with_detected_kind((yield from open_source(request.path))[1])
    checkpoint.require_readable()
    return spectrum_of(formats.read(checkpoint), request.module)
