"""The base class of requests, and the options that requests of several topics share."""

from typing import Annotated, Any, ClassVar, Generic, NamedTuple, TypeVar, get_args, get_origin

from weighbridge.engine.api.options import Option

ResultT = TypeVar("ResultT", covariant=True)


class JobSpec(NamedTuple):
    """Says which function runs a request's job, and how the job is named to users."""

    implementation: str
    """The generator function, as `module:function` in `engine.jobs`. It is imported when the job first runs."""
    name: str
    """What users are told that the engine is doing, such as "checking a checkpoint". It goes inside a sentence."""
    command: str | None = None
    """The words after `weighbridge` in "Copy as a command". None if there is nothing to copy."""


class Request(Generic[ResultT]):
    """A request for a job. The type argument is the class of the job's result.

    A subclass is a frozen dataclass that sets `job`. Its fields hold only what JSON can carry, and tuples of that.
    A field that is annotated with an `Option` can be set by users; any other is set by a front end alone.
    """

    job: ClassVar[JobSpec]


def request_types() -> list[type[Request[Any]]]:
    """Return the class of every request."""
    return Request.__subclasses__()


def result_type(request_type: type[Request[Any]]) -> type:
    """Return the class of the result that a request's job ends in."""
    (generic_base,) = (base for base in vars(request_type)["__orig_bases__"] if get_origin(base) is Request)
    result: type = get_args(generic_base)[0]
    return result


def checkpoint_argument(metavar: str, help_text: str = "") -> Option:
    """Declare a positional argument that names a checkpoint for the job to read."""
    return Option(help_text or CHECKPOINT_HELP, positional=True, metavar=metavar, reads="checkpoint")


CHECKPOINT_HELP = "A checkpoint's folder, any one of its shards, or a Hub id."
CheckpointPath = Annotated[str, checkpoint_argument("PATH")]
OutputFolder = Annotated[str, Option("The folder to create.", positional=True, metavar="OUT", label="Output folder")]
ReplaceOutput = Annotated[bool, Option("Replace OUT if it holds an earlier output.")]
DeviceName = Annotated[str, Option("The device to run on: auto, cpu, cuda, cuda:N or mps.")]
