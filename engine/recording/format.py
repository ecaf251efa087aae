"""The format of a recording, which the recorder writes and `explain` reads. This module needs no library.

A recording is a folder with one stream for each process that trained. A stream is a file of JSON lines that is only
ever appended to. Each line is one of the records below, with "type" as its first key. A reader ignores a last line
that has no newline yet, and any type or key that it does not know. JSON has no NaN or Inf, so those are the strings
"nan", "inf" and "-inf". Steps count optimizer steps from 1, and times are Unix seconds. No record holds training text.
"""

from typing import Any, Literal, NotRequired, TypedDict

FORMAT, VERSION, SUFFIX = "weighbridge-recording", 1, ".wbrec.jsonl"

Phase = Literal["setup", "forward", "backward", "optimizer", "evaluation", "saving"]
"""What a process is doing. `setup` is all that comes before the first forward pass, such as loading the model."""
Number = float | Literal["nan", "inf", "-inf"] | None
Shape = list[int] | None
"""The shape of a batch: [sequences, tokens] for a language model, and otherwise that of the model's first input."""


def stream_name(rank: int, pid: int) -> str:
    return f"rank-{rank}-pid-{pid}{SUFFIX}"


class Header(TypedDict):
    """The first record. With `host` and `pid`, a reader can tell whether the process is still running."""

    type: Literal["header"]
    format: str
    version: int
    time: float
    rank: int
    world_size: int
    host: str
    pid: int
    script: str
    torch: str


class Device(TypedDict):
    """Where the model trains. On a CPU, every size in the stream is the process's resident memory.

    `total_bytes` is the device's memory or, on a CPU, the least of the RAM, a container's limit and the process's own.
    """

    type: Literal["device"]
    kind: str
    index: int
    name: str
    total_bytes: int | None


class Settings(TypedDict):
    """What is known about the run. A later record replaces an earlier one.

    `fit` has values for fields of the `Fit` request, without `path`, `tokens` or `batch`. `model_config` is the model's
    config.json, if it is a transformers model. `output_folder` is where its trainer saves checkpoints.
    """

    type: Literal["settings"]
    model_name: str | None
    model_config: dict[str, Any] | None
    fit: dict[str, Any]
    is_tiled: bool
    output_folder: str | None


class PhaseBegan(TypedDict):
    """Written as each phase begins, so that a killed process leaves its last state.

    `step` is the step under way or, in evaluation and saving, the last one that finished.
    """

    type: Literal["phase"]
    step: int
    phase: Phase
    batch: Shape
    used_bytes: int


class Sample(TypedDict):
    """The process's memory, written when it has grown much within a phase, to show how near it came to its limit."""

    type: Literal["sample"]
    time: float
    process_bytes: int
    limit_bytes: int | None


class StepDone(TypedDict):
    """One optimizer step. It is written when its values have reached the host, which can be after later phases began.

    `loss` is the mean over its accumulated batches, `tokens` their total, and `batch` the largest of them.
    `gradient_norm` is taken before clipping, and without GradScaler's factor. `resting_bytes` is what stays allocated
    after the step. `is_skipped` means that GradScaler found an overflow and left the weights as they were.
    """

    type: Literal["step"]
    step: int
    time: float
    seconds: float
    loss: Number
    gradient_norm: Number
    tokens: int | None
    batch: Shape
    peaks: dict[Phase, int]
    resting_bytes: int
    reserved_bytes: int | None
    is_skipped: NotRequired[bool]
    malloc_bytes: NotRequired[int]
    """What malloc has handed out. It is read on a CPU with glibc, when `resting_bytes` reaches a new height."""


class Interlude(TypedDict):
    """An evaluation or a save that followed `step`. `path` is the checkpoint that a save wrote."""

    type: Literal["interlude"]
    step: int
    phase: Literal["evaluation", "saving"]
    seconds: float
    peak_bytes: int
    batch: Shape
    path: NotRequired[str]


class NotFinite(TypedDict):
    """The first NaN or Inf of the run.

    Steps that GradScaler skipped are left out, unless a weight is bad or the loss is not finite in several in a row.
    """

    type: Literal["not_finite"]
    step: int
    origin: Literal["loss", "gradient", "weight"]
    parameter: str | None


class Failure(TypedDict):
    """An exception that ended the process, or running out of memory, which a script may catch and survive.

    `message` is kept only if memory ran out, since another exception's could quote training text. `location` is the
    innermost line of the user's own code. `held` has the bytes of the weights, gradients, optimizer and the rest.
    """

    type: Literal["failure"]
    time: float
    step: int
    phase: Phase
    batch: Shape
    exception: str
    is_out_of_memory: bool
    message: str | None
    location: str | None
    held: dict[Literal["weights", "gradients", "optimizer", "other"], int]


class End(TypedDict):
    """The last record of a process that exited by itself. A stream without it is still running, or was killed.

    `recorder-fault` means that the recorder stopped on an error of its own or a full disk, and the training went on.
    `exit_status` is there if the script failed by calling `sys.exit`, without an exception behind it.
    """

    type: Literal["end"]
    time: float
    reason: Literal["finished", "failed", "interrupted", "recorder-fault"]
    exit_status: NotRequired[int]


Record = Header | Device | Settings | PhaseBegan | Sample | StepDone | Interlude | NotFinite | Failure | End
