"""Requests to inspect, check, load and write checkpoints."""

from dataclasses import dataclass
from typing import Annotated, Literal

from weighbridge.engine.api.options import DTYPE, SIZE, Option
from weighbridge.engine.api.results.checkpoints import (
    CheckReport,
    DownloadedFiles,
    Inspection,
    SamplePaths,
    WrittenCheckpoint,
)
from weighbridge.engine.api.results.machine import LoadedWeightsInfo
from weighbridge.engine.api.results.watching import FolderNews, PathContents, RamUse

from .adapters import BaseModel, ServingRuntime
from .base import (
    CHECKPOINT_HELP,
    CheckpointPath,
    DeviceName,
    JobSpec,
    OutputFolder,
    ReplaceOutput,
    Request,
    checkpoint_argument,
)

_AgainstConfig = Annotated[
    bool, Option("Compare the tensors' names and shapes with the config. This takes seconds.", flags=("--config",))
]


Writer = Literal["running", "ended", "unknown"]
"""What is known about the run that saves checkpoints into a folder."""


@dataclass(frozen=True)
class RecognisePath(Request[PathContents]):
    """Tell which job should open a path, from a glance at it."""

    job = JobSpec("recognise:recognise_path", "recognising a path")

    path: str


@dataclass(frozen=True)
class Inspect(Request[Inspection]):
    """List a checkpoint's shards and tensors, from the headers alone."""

    job = JobSpec("inspect:inspect", "opening a checkpoint", command="inspect")

    path: CheckpointPath


@dataclass(frozen=True)
class Check(Request[CheckReport]):
    """Check a checkpoint's structure and values. `base`, `runtime` and `dtype` apply only to adapters."""

    job = JobSpec("check:check", "checking a checkpoint", command="check")

    path: Annotated[str, checkpoint_argument("PATH", f"{CHECKPOINT_HELP} A training run's folder works too.")]
    against_config: _AgainstConfig = True
    checksums: Annotated[bool, Option("Verify the checksums that came with the download.")] = False
    base: BaseModel = None
    runtime: ServingRuntime = None
    dtype: Annotated[
        str | None, Option("The dtype that an adapter will be served in; by default its base model's.", syntax=DTYPE)
    ] = None


@dataclass(frozen=True)
class DownloadAgain(Request[DownloadedFiles]):
    """Replace files of the checkpoint at `path` with the Hub's, at the commit from which they were downloaded.

    `repo_id` is needed if the checkpoint is not in the Hub cache.
    """

    job = JobSpec("download:download_again", "downloading damaged files again")

    path: str
    files: tuple[str, ...]
    repo_id: str | None = None


@dataclass(frozen=True)
class WatchFolder(Request[FolderNews]):
    """Check the oldest finished checkpoint in a run's output folder whose fingerprint is not `known` yet.

    Send it every few seconds: a checkpoint counts as finished only once it has been seen to stay the same.
    """

    job = JobSpec("watch:watch_folder", "watching a run's checkpoints")

    folder: str
    known: tuple[str, ...] = ()
    writer: Writer = "unknown"


@dataclass(frozen=True)
class WatchRam(Request[RamUse]):
    """Read how much RAM the machine and its largest processes use."""

    job = JobSpec("watch:watch_ram", "reading the machine's RAM")


@dataclass(frozen=True)
class Consolidate(Request[WrittenCheckpoint]):
    """Write a checkpoint of any layout as a safetensors folder that transformers loads."""

    job = JobSpec("consolidate:consolidate", "consolidating a checkpoint", command="consolidate")

    path: CheckpointPath
    target: OutputFolder
    shard_bytes: Annotated[
        int, Option("The maximum size of a shard.", flags=("--shard-size",), label="Shard size", syntax=SIZE)
    ] = 5 * 10**9
    dtype: Annotated[
        str | None,
        Option("The dtype to write. By default floats keep theirs, and quantised tensors become fp16.", syntax=DTYPE),
    ] = None
    overrides: Annotated[
        tuple[str, ...],
        Option("Set a config field, such as rope_theta=1e6.", flags=("--set",), metavar="KEY=VALUE", repeatable=True),
    ] = ()
    force: ReplaceOutput = False
    against_config: _AgainstConfig = True


@dataclass(frozen=True)
class Load(Request[LoadedWeightsInfo]):
    """Read a checkpoint's weights onto a device, where they stay until `Unload` or the next `Load`."""

    job = JobSpec("load:load", "loading the weights", command="load")

    path: CheckpointPath
    device: DeviceName = "auto"


@dataclass(frozen=True)
class Unload(Request[LoadedWeightsInfo]):
    """Free the weights that `Load` read."""

    job = JobSpec("load:unload", "unloading the weights")


@dataclass(frozen=True)
class WriteSample(Request[SamplePaths]):
    """Write a small model and two adapters to try the program on."""

    job = JobSpec("sample:write_sample", "making the sample", command="sample")

    folder: Annotated[str, Option("The folder to write the sample into.", positional=True, metavar="DIR")]
    force: Annotated[bool, Option("Replace an earlier sample.")] = False
