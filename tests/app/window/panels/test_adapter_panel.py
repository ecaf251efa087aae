import shutil

from PySide6.QtCore import Qt


def test_a_diverged_run_leads_to_its_last_sound_checkpoint_and_on_to_a_merge(
    window, sample, tmp_path, qtbot, wait, click
):
    panel = window.adapter
    for step, name in ((10, "adapter-sound"), (20, "adapter-broken")):
        shutil.copytree(sample / name, tmp_path / f"checkpoint-{step}")
    window.open([str(tmp_path)])
    wait(lambda: panel.report)
    assert "Use checkpoint-10" in panel.findings.toPlainText()
    panel.side_tabs.setCurrentIndex(4)
    click(panel.run.open_button)
    wait(lambda: panel.report and panel.report.name == "checkpoint-10")

    click(panel.offer_button)
    wait(lambda: panel.report)
    assert "56 of 56 modules apply to this base, at scale 2.0." in panel.findings.toPlainText()
    assert "‖ΔW‖ / ‖W‖" in panel.module_map.legend.text()
    assert panel.runtimes.toPlainText().count("Loads") == 6
    cell = panel.module_map.cell_rect((3, "mlp.up_proj")).center().toPoint()
    qtbot.mouseClick(panel.module_map, Qt.MouseButton.LeftButton, pos=cell)
    wait(lambda: panel.spectrum.result)
    assert (panel.spectrum.isVisible(), panel.spectrum.result.module) == (True, "model.layers.3.mlp.up_proj")

    click(panel.merge_button)
    click(panel.dialog.run_button)
    wait(lambda: panel.dialog.written)
    click(panel.dialog.open_button)
    wait(lambda: window.model.inspection)
    assert window.model.inspection.name == "checkpoint-10-merged"


def test_a_repair_is_previewed_and_zeroes_nothing_unasked(window, sample, tmp_path, wait, click):
    panel = window.adapter
    window.open([str(shutil.copytree(sample / "adapter-broken", tmp_path / "broken"))])
    wait(lambda: panel.report)
    click(panel.repair_button)
    dialog = panel.dialog
    wait(lambda: dialog.preview)
    assert (dialog.run_button.isEnabled(), dialog.zero.isVisible(), dialog.alpha.isVisible()) == (False, True, False)
    dialog.zero.setChecked(True)
    wait(lambda: dialog.preview)
    assert "Set 21 NaN or Inf in 3 tensors to zero" in dialog.outcome.toPlainText()
    assert not (tmp_path / "broken-repaired").exists()
    click(dialog.run_button)
    wait(lambda: dialog.written)
    click(dialog.open_button)
    wait(lambda: panel.report and panel.report.name == "broken-repaired")
    assert panel.report.findings == ()
