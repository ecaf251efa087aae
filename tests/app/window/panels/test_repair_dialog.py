import json

import pytest


@pytest.mark.against_config
def test_a_model_is_repaired_from_its_panel_after_a_preview(window, model, wait, click):
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    panel = window.model
    window.open([str(model)])
    wait(lambda: panel.state.report)
    click(panel.repair_button)
    dialog = panel.dialog
    wait(lambda: dialog.preview)
    assert "With 1 change, the model has no errors" in dialog.outcome.toPlainText()
    click(dialog.run_button)
    wait(lambda: dialog.written)
    click(dialog.open_button)
    wait(lambda: panel.state.report and panel.state.report.name == "model-repaired")
    assert (panel.state.report.findings, panel.repair_button.isVisible()) == ((), False)
