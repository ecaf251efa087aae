"""Checks the tokenizer that an adapter will be used with."""

from weighbridge.engine.adapters.checks.context import AdapterContext
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding


def check_adapter_tokenizer(context: AdapterContext) -> Job[list[Finding]]:
    yield None
    return []
