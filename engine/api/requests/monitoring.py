"""Requests about the user's own training runs."""

from dataclasses import dataclass
from typing import Annotated

from weighbridge.engine.api.options import Option
from weighbridge.engine.api.results.monitoring import Explanation

from .base import JobSpec, Request


@dataclass(frozen=True)
class Explain(Request[Explanation]):
    """Explain a recording, a CUDA memory snapshot, or a log with an out-of-memory message.

    A recording's steps arrive in `StepsRead` events, from row `first_row` on. To follow a run, send the request again
    with the number of rows received so far: the worker reads only what has been appended.
    """

    job = JobSpec("explain:explain", "explaining a run", command="explain")

    path: Annotated[
        str,
        Option(
            "A recording's folder, a CUDA memory snapshot, or a log with an out-of-memory message. Give - to read a "
            "log from standard input.",
            positional=True,
            metavar="PATH",
            reads="file",
        ),
    ]
    rank: Annotated[
        int | None,
        Option("The rank whose steps to list. By default it is the first that failed, or else the lowest.", minimum=0),
    ] = None
    quick: Annotated[bool, Option("After running out of memory, skip the search for settings that would fit.")] = False
    first_row: int = 0
    text: str | None = None
    """A log that the user pasted or piped. `path` is then only its name."""
