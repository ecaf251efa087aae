"""Previews each change that a repair would make to the open adapter, and makes them."""

from dataclasses import replace

from PySide6.QtWidgets import QCheckBox, QLineEdit, QWidget

from weighbridge.app.present import text
from weighbridge.app.window.engine_client import Engine
from weighbridge.app.window.panels.common.write_dialog import WriteDialog
from weighbridge.app.window.widgets.basic import choice
from weighbridge.app.window.widgets.path_fields import PathEdit
from weighbridge.engine.api.codes import Trait
from weighbridge.engine.api.findings import has_error
from weighbridge.engine.api.requests import Repair
from weighbridge.engine.api.results.adapters import RepairReport
from weighbridge.engine.api.results.checkpoints import CheckReport, Inspection
from weighbridge.engine.util.units import parse_alpha


class RepairDialog(WriteDialog):
    def __init__(self, parent: QWidget, engine: Engine, inspection: Inspection, report: CheckReport, base: str) -> None:
        purpose = "Writes a repaired copy as safetensors, and checks it again. The original stays as it is."
        super().__init__(parent, engine, inspection, "Repair", purpose, "repaired")
        self.preview: RepairReport | None = None
        self._previewed: Repair | None = None
        self.base, self.initial = (
            PathEdit("The base model"),
            PathEdit("The initial adapter", "As saved before training"),
        )
        self.base.setText(base)
        runtimes = report.adapter.runtimes if report.adapter else ()
        self.runtime = choice(("As it is", None), *((each.name, each.runtime) for each in runtimes[1:]))
        self.alpha = QLineEdit(placeholderText="The lora_alpha that it was trained with")
        self.zero = QCheckBox("Set NaN and Inf to zero, which loses what they held")
        self.resize_base = QCheckBox("Also write a base with the adapter's vocabulary")
        self.form.insertRow(1, "Base", self.base.with_buttons(files=None))
        self.form.addRow("Rewrite for", self.runtime)
        for name, field, trait in (
            ("Alpha", self.alpha, Trait.MAY_NEED_ALPHA),
            ("Initial adapter", self.initial.with_buttons(files=None), Trait.NEEDS_INITIAL_ADAPTER),
            ("", self.zero, Trait.NON_FINITE),
            ("", self.resize_base, Trait.RESIZED_VOCABULARY),
        ):
            self.form.addRow(name, field)
            self.form.setRowVisible(self.form.rowCount() - 1, any(each.has(trait) for each in report.findings))
        typed = (self.base, self.initial, self.alpha)
        picked = (self.runtime.currentIndexChanged, self.zero.toggled, self.resize_base.toggled)
        for signal in (*(each.editingFinished for each in typed), self.base.picked, self.initial.picked, *picked):
            signal.connect(self._preview)
        self._preview()

    def request(self) -> Repair:
        return Repair(
            self.source.path,
            self.target.text(),
            base=self.base.text().strip() or None,
            runtime=self.runtime.currentData(),
            alpha=parse_alpha(self.alpha.text()) if self.alpha.text().strip() else None,
            initial=self.initial.text().strip() or None,
            zero_non_finite=self.zero.isChecked(),
            resize_base=self.resize_base.isChecked(),
            force=self.force.isChecked(),
        )

    def _preview(self) -> None:
        try:
            request = replace(self.request(), target=None, force=False)
        except ValueError as error:
            self.say("error", str(error))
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
