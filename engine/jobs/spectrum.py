"""The singular values of one module's update."""

import numpy as np

from weighbridge.engine.adapters import formats
from weighbridge.engine.adapters.base.measures import effective_rank, singular_values
from weighbridge.engine.adapters.formats.recognition import recognise
from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.requests import Decompose
from weighbridge.engine.api.results.adapters import Spectrum
from weighbridge.engine.sources.locate import open_source

from .workspace import Workspace


def decompose(request: Decompose, _: Workspace) -> Job[Spectrum]:
    checkpoint = recognise((yield from open_source(request.path))[1])
    checkpoint.require_readable()
    for module in formats.read(checkpoint).pairs:
        if request.module == module.path or any(array.name == request.module for array in module.arrays):
            if not all(np.isfinite(factor.read()).all() for factor in module.pair):
                message = f"{module.path} holds NaN or Inf, so it has no singular values."
                raise BadRequest(message, remedy="Go back to an earlier checkpoint.")
            expert, values = singular_values(module)
            return Spectrum(
                module.path, tuple(values.tolist()), effective_rank(values), expert if module.experts > 1 else None
            )
    raise BadRequest(
        f"{request.module} is not a pair of LoRA factors.", remedy="Choose a module that `check --json` lists."
    )
