"""The Fit panel's form and advice. The tests deliver the engine's events themselves."""

from dataclasses import replace

from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QScrollArea

from support.files import SAVED_STEP
from weighbridge.app.storage import saved_results
from weighbridge.engine.api.cards import card_named
from weighbridge.engine.api.events import Done, PlanReady, VerdictReached
from weighbridge.engine.api.options import options_of
from weighbridge.engine.api.requests import Fit, ReadTrainingConfig
from weighbridge.engine.api.results.training import Adjustment, Alternative, Plan
from weighbridge.engine.api.results.training_config import TakenSetting, TrainingConfig

SETTINGS = {
    "path": "org/model",
    "tokens": 2048,
    "batch": 4,
    "dtype": "float16",
    "lora_rank": 8,
    "lora_dropout": 0.05,
    "lora_targets": ("q_proj", "v_proj"),
    "four_bit": True,
    "double_quant": False,
    "float32_weights": True,
    "autocast": False,
    "optimizer": "paged-adamw-8bit",
    "checkpointing": True,
    "trainer": "sft",
    "padded": True,
    "accumulation": 2,
    "eval_batch": 8,
    "keep_outputs": True,
    "attention": "eager",
    "gpus": 2,
    "sharding": "fsdp",
    "budget_bytes": 10 << 30,
    "card": "T4",
    "platform": "linux",
    "expandable_segments": True,
    "data": "a.jsonl",
    "fsdp_version": 1,
}
CONFIG = TrainingConfig("/runs/run.yml", "TRL", SETTINGS, (TakenSetting("output_dir", "<b>out", False),), ())


def test_an_opened_config_fills_a_form_that_has_every_option_and_need_not_scroll(window, held_jobs, qtbot):
    window.resize(1280, 720)
    window.open([CONFIG.file])
    request, job = held_jobs[-1]
    assert (request, window.tabs.current) == (ReadTrainingConfig(CONFIG.file), window.fit)
    job.deliver(Done(CONFIG))
    assert held_jobs[-1][0] == Fit(**SETTINGS, curve=True, training_config=CONFIG.file)
    form = window.fit.form
    assert [name for name in options_of(Fit) if name not in form] == ["quick"]
    for page in form.findChildren(QScrollArea):
        form.pages.setCurrentWidget(page)
        qtbot.waitUntil(lambda page=page: page.widget().size() == page.viewport().size())


def test_the_verdict_comes_first_and_then_an_alternative_can_be_copied_and_applied(window, held_jobs, click):
    panel = window.fit
    window.tabs.setCurrentWidget(panel)
    panel.form.model.setText(CONFIG.file)
    panel.start()
    held_jobs[-1][1].deliver(Done(CONFIG))
    request, job = held_jobs[-1]
    footprint = replace(saved_results.read(SAVED_STEP).measured[0].predicted, verdict="no", margin_bytes=-(1 << 30))
    plan = Plan("tiny", "LoRA", 16, "cpu", 10, 1, 1 << 30, footprint, footprint, None, "", (), training_config=CONFIG)
    job.deliver(VerdictReached(plan))
    assert "does not fit" in panel.verdict_bar.text() and panel.progress.cancel_button.isVisible()
    assert "<b>out" in panel.tabs.config.taken.toPlainText() and not panel.tabs.advice.cards

    changes = {"batch": 1, "accumulation": 8}
    alternative = Alternative((Adjustment("Use batches of 1", "Slower."),), changes, False, 1, "fits", "code", "lines")
    job.deliver(PlanReady(replace(plan, alternatives=(alternative,))))
    panel.tabs.show_page(panel.tabs.advice)
    [card] = panel.tabs.advice.cards
    for button, copied in ((card.python_button, "code\n"), (card.config_button, "lines\n")):
        click(button)
        assert QGuiApplication.clipboard().text() == copied
    click(card.apply_button)
    assert panel.request() == replace(request, **changes)


def test_offloading_turns_checkpointing_on_and_is_in_the_command_and_the_verdict(window, held_jobs):
    panel, form = window.fit, window.fit.form
    window.tabs.setCurrentWidget(panel)
    form.model.setText("org/model")
    form["checkpointing"].click()
    form["offload"].click()
    for request in (form.fit_request(), form.measure_request()):
        assert {"--offload", "--checkpointing"} <= set(window.engine.command_for(request).split())

    panel.start()
    stock = replace(saved_results.read(SAVED_STEP).measured[0].predicted, host_bytes=1 << 30)
    tiled, card = replace(stock, host_bytes=33 << 30), card_named("T4", None)
    held_jobs[-1][1].deliver(PlanReady(Plan("tiny", "LoRA", 16, "cuda", 10, 1, None, stock, tiled, None, "", (), card)))
    assert "and offloads 32.0 GiB to RAM." in panel.verdict_bar.detail.text()

    form["checkpointing"].click()
    assert not form.fit_request().offload
