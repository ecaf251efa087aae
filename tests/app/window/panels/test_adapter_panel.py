import shutil

from PySide6.QtCore import Qt


def test_a_diverged_run_leads_to_its_last_healthy_checkpoint_and_on_to_a_merge(
    window, sample, tmp_path, qtbot, wait, click
):
    panel = window.adapter
    for step, name in ((10, "adapter-sound"), (20, "adapter-broken")):
        shutil.copytree(sample / name, tmp_path / f"checkpoint-{step}")
    window.open([str(tmp_path)])
    wait(lambda: panel.state.report)
    assert "Use checkpoint-10" in panel.findings.toPlainText()
    click(panel.last_healthy_button)
    wait(lambda: panel.state.report and panel.state.report.name == "checkpoint-10")

    click(panel.suggested_base_button)
    wait(lambda: panel.state.report)
    assert "56 of 56 modules apply to this base, at scale 2.0." in panel.verdict_bar.text()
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
    wait(lambda: window.model.state.inspection)
    assert window.model.state.inspection.name == "merged-checkpoint-10"

    click(window.model.diff_button)
    wait(lambda: window.diff.state.result)
    assert window.tabs.current is window.diff and "56 of 75 tensors changed" in window.diff.verdict_bar.text()
    click(window.diff.check_button)
    wait(lambda: window.tabs.current is window.model)


def test_a_repair_is_previewed_and_zeroes_values_only_when_asked(window, sample, tmp_path, wait, click):
    panel = window.adapter
    window.open([str(shutil.copytree(sample / "adapter-broken", tmp_path / "broken"))])
    wait(lambda: panel.state.report)
    click(panel.repair_button)
    dialog = panel.dialog
    wait(lambda: dialog.preview)
    assert (
        dialog.run_button.isEnabled(),
        dialog.form["zero_non_finite"].isVisible(),
        dialog.form["alpha"].isVisible(),
    ) == (False, True, False)
    dialog.form["zero_non_finite"].setChecked(True)
    wait(lambda: dialog.preview)
    assert "Set 21 NaN or Inf in 3 tensors to zero" in dialog.outcome.toPlainText()
    assert not (tmp_path / "broken-repaired").exists()
    click(dialog.run_button)
    wait(lambda: dialog.written)
    click(dialog.open_button)
    wait(lambda: panel.state.report and panel.state.report.name == "broken-repaired")
    assert panel.state.report.findings == ()


def test_a_score_leads_the_panel_while_its_tab_is_shown(window, sample, wait, click):
    panel = window.adapter
    window.open([str(sample / "adapter-sound")])
    wait(lambda: panel.state.report)
    panel.use_text(str(sample / "model/sample.txt"))
    click(panel.score.run_button)
    wait(lambda: panel.score.result)
    assert panel.score.result.verdict in panel.verdict_bar.text()
    panel.side_tabs.show_page(panel.findings)
    assert "56 of 56 modules" in panel.verdict_bar.text()
