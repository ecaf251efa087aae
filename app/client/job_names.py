"""What each kind of job is called, where a user is told about it."""

from typing import Any

from weighbridge.engine.api import requests

_NAMES: dict[type, str] = {
    requests.Inspect: "opening a checkpoint",
    requests.Check: "checking a checkpoint",
    requests.Decompose: "finding a module's singular values",
    requests.Repair: "repairing an adapter",
    requests.Merge: "merging an adapter",
    requests.Describe: "measuring a tensor",
    requests.Survey: "measuring the layers",
    requests.Diff: "comparing two checkpoints",
    requests.Consolidate: "consolidating a checkpoint",
    requests.Fit: "planning a training step",
    requests.Measure: "measuring a training step",
    requests.Score: "scoring a text",
    requests.Selftest: "running the self-test",
    requests.Load: "loading the weights",
    requests.Unload: "unloading the weights",
    requests.ListDevices: "listing the devices",
    requests.Identify: "identifying the engine",
    requests.ListFolder: "listing a folder",
    requests.ListCached: "listing the Hub cache",
    requests.WriteSample: "making the sample",
    requests.Sweep: "sweeping chunk sizes",
}


def job_name(request: requests.Request[Any]) -> str:
    """Return words such as "checking a checkpoint", to go inside a sentence."""
    return _NAMES[type(request)]
