"""The Kernels panel's sweep of whole layers. The tests deliver the engine's events themselves."""

from dataclasses import replace

from support.files import SAVED_SWEEP
from support.jobs import result_of
from weighbridge.app.storage import saved_results
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Done
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Inspect


def test_the_open_model_is_named_only_for_a_sweep_of_its_own_layers(window, sample):
    panel, form, path = window.kernels, window.kernels.form, str(sample / "model")
    window.tabs.setCurrentWidget(panel)
    form["kernel"].select("layer")
    form["offload"].setChecked(True)
    assert not form.own_layers.isVisible() and panel.request().path is None

    form.use_shapes_of(result_of(Inspect(path)))
    assert (panel.request().path, panel.request().hidden) == (path, None)
    assert {"--offload", "layer"} <= set(window.engine.command_for(panel.request()).split())

    form.own_layers.setChecked(False)
    assert (panel.request().path, panel.request().hidden) == (None, 384) and "Llama" in form.caveat.text()

    form.own_layers.setChecked(True)
    form["kernel"].select("mlp")
    assert (panel.request().path, panel.request().offload) == (None, False)


def test_an_offloaded_sweep_shows_its_note_and_keeps_offload_when_saved(window, held_jobs, tmp_path):
    panel, report = window.kernels, saved_results.read(SAVED_SWEEP).sweep
    setup = replace(report.setup, kernel="layer", architecture="llama", layers=2, offload=True)
    note = Finding("note", Code.NOT_MODELLED, None, "Offloading saves nothing.", "Use a GPU.")
    window.tabs.setCurrentWidget(panel)
    panel.start()
    held_jobs[-1][1].deliver(Done(replace(report, setup=setup, findings=(note,))))
    assert panel.verdict_bar.detail.text().startswith("2 llama layers") and panel.remarks.text() == note.message
    assert panel.code.text() == "patch(model, mlp_chunk_tokens=256, offload=True)"
    (file := tmp_path / "layers.wbrun.json").write_bytes(saved_results.encode(panel.state.comparison.shown))
    assert saved_results.read(file).sweep == panel.state.report
