"""Lists the models and adapters that are already in the Hub cache."""

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.requests import ListCached
from weighbridge.engine.api.results.machine import HubCache
from weighbridge.engine.runtime.progress import in_thread
from weighbridge.engine.sources.cached_models import cached_models

from .workspace import Workspace


def list_cached(_: ListCached, __: Workspace) -> Job[HubCache]:
    return HubCache(tuple((yield from in_thread(cached_models, lambda: None))))
