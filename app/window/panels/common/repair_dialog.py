"""The dialog that previews the changes that would repair the open adapter or model, and then makes them."""

from collections.abc import Callable
from dataclasses import replace

from PySide6.QtWidgets import QWidget

from weighbridge.app.present import text
from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.forms.option_form import Condition
from weighbridge.app.window.panels.common.write_dialog import WriteDialog
from weighbridge.engine.api.codes import Trait
from weighbridge.engine.api.findings import has_error
from weighbridge.engine.api.requests import Repair
from weighbridge.engine.api.results.adapters import RepairReport
from weighbridge.engine.api.results.checkpoints import CheckReport, Inspection


class RepairDialog(WriteDialog):
    """The dialog that previews a repair and writes the repaired copy. A model's has no `base`.

    An option for a specific fault is offered only if the check found that fault. `preview` is the latest job's result.
    """

    request_type, verb, output_suffix = Repair, "Repair", "repaired"
    explanation = "Writes a repaired copy as safetensors, and checks the copy. The original is not changed."

    def __init__(
        self, parent: QWidget, engine: EngineClient, source: Inspection, report: CheckReport, base: str | None = None
    ) -> None:
        super().__init__(parent, engine, source, base)
        self.preview: RepairReport | None = None
        self._previewed: Repair | None = None

        def found(trait: Trait) -> Condition:
            return lambda: any(finding.has(trait) for finding in report.findings)

        form, is_adapter = self.form, source.kind == "adapter"
        if is_adapter:
            serving_runtimes = report.adapter.runtimes[1:] if report.adapter else ()
            runtimes = {"No particular runtime": None} | {each.name: each.runtime for each in serving_runtimes}
            form.add("runtime", "Rewrite for", choices=runtimes)
        form.add("alpha", placeholder=form.options["alpha"].help, live=False, when=found(Trait.MAY_NEED_ALPHA))
        if is_adapter:
            self._add_adapter_options(found)
        form.changed.connect(self._start_preview)
        self._start_preview()

    def _add_adapter_options(self, found: Callable[[Trait], Condition]) -> None:
        form = self.form
        initial = form.path_field("initial", "The initial adapter", "The adapter as it was saved before training")
        form.add_row("Initial adapter", initial.with_buttons(file_filter=None), when=found(Trait.NEEDS_INITIAL_ADAPTER))
        form.add("zero_non_finite", "Set NaN and Inf to zero, losing those values", when=found(Trait.NON_FINITE))
        form.add("resize_base", "Also write a base with the adapter's vocabulary", when=found(Trait.RESIZED_VOCABULARY))

    def request(self) -> Repair:
        return Repair(self.source.path, **self.arguments())

    def _start_preview(self) -> None:
        try:
            request = replace(self.request(), target=None, force=False)
        except ValueError as error:
            self.show_message("error", str(error))
            return
        if request != self._previewed:
            self._previewed, self.preview = request, None
            self.start(request)

    def show_result(self, result: RepairReport) -> None:
        self.preview = result
        severity = "error" if has_error(result.findings) else "ok" if result.path else "note"
        self.outcome.show_findings(
            result.findings, verdict=(severity, text.repair_summary(result)), changes=result.changes
        )
        self.run_button.setEnabled(severity != "error")
