"""The comparison of two checkpoints that the Diff panel shows."""

import math

from weighbridge.app.present import check_verdict, text
from weighbridge.engine.api.events import Cancelled, Done, Event, Failed, TensorsCompared
from weighbridge.engine.api.results.analysis import Difference, TensorChange

_EARLIER_RESULT = "The last comparison that finished is shown below."
_INVITATION = ("note", "Enter two checkpoints, and press Compare.")
_READY = ("note", "Press Compare to see what changed from A to B.")


class DiffState:
    """The last comparison that finished. It stays while another one runs, and if that one fails.

    `changes` lists the tensors that differ: first those with no relative change, such as added or reshaped ones, and
    then the others from the most changed to the least. `verdict` and `detail` are about the latest comparison, however
    that ended.
    """

    def __init__(self) -> None:
        self.result: Difference | None = None
        self.changes: list[TensorChange] = []
        self._incoming: list[TensorChange] = []
        self.verdict: check_verdict.Verdict = _INVITATION
        self.detail = ""

    def change_paths(self, *, has_both: bool) -> None:
        """Withdraw the verdict, which was about other checkpoints."""
        self.verdict = _READY if has_both else _INVITATION
        self.detail = _EARLIER_RESULT if self.result else ""

    def begin(self) -> None:
        self._incoming = []
        self.verdict, self.detail = ("note", "Comparing the two checkpoints, tensor by tensor…"), ""

    def add_event(self, event: Event) -> None:
        """Collect the tensors that differ, and publish them when the job is done."""
        match event:
            case TensorsCompared(changes):
                self._incoming += (change for change in changes if change.status != "same")
            case Done(Difference() as result):
                self.result = result
                self.changes = sorted(self._incoming, key=lambda change: -(change.relative_change or math.inf))
                self.verdict, self.detail = (
                    text.difference_verdict(result, self.changes),
                    text.difference_summary(result),
                )
            case Failed(finding):
                self.verdict, self.detail = ("error", check_verdict.cause(finding)), finding.remedy
                if self.result:
                    self.detail += f" {_EARLIER_RESULT}"
            case Cancelled():
                self.verdict = ("note", "The comparison was cancelled.")
                self.detail = _EARLIER_RESULT if self.result else "Press Compare to start it again."

    def row_of(self, tensor_name: str) -> int:
        """Return the position in `changes` of the tensor with this name."""
        return next(row for row, change in enumerate(self.changes) if change.name == tensor_name)
