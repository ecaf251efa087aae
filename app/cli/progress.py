"""Progress bars for a terminal. They vanish when the job ends, and are not shown if stderr is redirected."""

from collections.abc import Iterable
from typing import Self

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TextColumn, TimeRemainingColumn
from rich.text import Text

from weighbridge.app.present import fit_verdict
from weighbridge.app.present.text import printable
from weighbridge.engine.api.events import (
    BytesDone,
    Event,
    PointMeasured,
    ShardsPlanned,
    ShardStarted,
    Status,
    StepsDone,
    VerdictReached,
)
from weighbridge.engine.util.units import format_size


class _AmountColumn(ProgressColumn):
    """The column that shows how much is done, with a rate if it is counted in bytes."""

    def render(self, task: Task) -> Text:
        if task.total is None:
            return Text()
        if not task.fields.get("in_bytes"):
            return Text(f"{task.completed:.0f} of {task.total:.0f}")
        rate = f", {format_size(task.speed)}/s" if task.speed else ""
        return Text(f"{format_size(task.completed)} of {format_size(task.total)}{rate}")


class _ProgressWithHeadline(Progress):
    """Progress bars with an optional `headline` above them, which shows an early result while the job runs."""

    headline = ""

    def get_renderables(self) -> Iterable[RenderableType]:
        if self.headline:
            yield Text(self.headline, "bold")
        yield from super().get_renderables()


class ProgressBars:
    """One bar for the whole job, and one for the current shard."""

    def __init__(self, console: Console) -> None:
        columns = (TextColumn("{task.description}", markup=False), BarColumn(), _AmountColumn(), TimeRemainingColumn())
        self._bars = _ProgressWithHeadline(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._overall = self._bars.add_task("Starting", total=None)
        self._shard = self._bars.add_task("", visible=False)
        self._plan: ShardsPlanned | None = None

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bars.disable:
            self._bars.stop()

    def show(self, event: Event) -> None:
        """Update the bars from an event. Events that carry no progress are ignored."""
        bars = self._bars
        match event:
            case Status(text):
                bars.update(self._overall, description=printable(text))
            case VerdictReached(plan):
                bars.headline = printable(fit_verdict.verdict(plan).text)
            case ShardsPlanned(activity, shards):
                self._plan = event
                bars.reset(
                    self._overall, description=activity, total=sum(shard.size_bytes for shard in shards), in_bytes=True
                )
            case ShardStarted(index, count, file) if self._plan and count > 1:
                description, total = f"{index + 1}/{count} {printable(file)}", self._plan.shards[index].size_bytes
                bars.reset(self._shard, description=description, total=total, visible=True, in_bytes=True)
            case BytesDone(_, shard_bytes, overall_bytes):
                bars.update(self._shard, completed=shard_bytes)
                bars.update(self._overall, completed=overall_bytes)
            case StepsDone(text, step, steps):
                bars.update(self._shard, visible=False)
                bars.update(self._overall, description=text, completed=step, total=steps, in_bytes=False)
            case PointMeasured(_, step, steps):
                bars.update(self._shard, visible=False)
                bars.update(self._overall, completed=step, total=steps, in_bytes=False)
