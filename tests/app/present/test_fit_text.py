"""The wording of a plan, in the terminal and in reports."""

import io
from dataclasses import replace

import pytest
from rich.console import Console

from support.files import SAVED_STEP
from weighbridge.app.cli.commands.fit_output import print_plan
from weighbridge.app.cli.progress import ProgressBars
from weighbridge.app.present import fit_advice, fit_inputs, fit_text, fit_verdict, sections
from weighbridge.app.present.as_html import as_html
from weighbridge.app.present.as_markdown import as_markdown
from weighbridge.app.storage import saved_results
from weighbridge.engine.api import cards
from weighbridge.engine.api.events import VerdictReached
from weighbridge.engine.api.results.dataset import DatasetLengths
from weighbridge.engine.api.results.training import Adjustment, Advice, Alternative, Footprint, Plan
from weighbridge.engine.api.results.training_config import TakenSetting, TrainingConfig, UnmodelledSetting

GIB = 1 << 30
MARKUP = "<b>[red]x\x1b[2J"
DATA = DatasetLengths(
    "/data/chat.jsonl", 200, 50_000, {"p50": 200, "max": 900}, ((450, 190), (900, 10)), 512, 8, 1000, (512, 300), 512
)
ALTERNATIVE = Alternative((Adjustment("Tile the model", "Little."),), {}, True, 12 * GIB, "fits", "patch(model)")


def footprint(needed_gib, verdict, **fields):
    """A footprint on a 16 GiB device, with 8 GiB of weights and 1 GiB of context."""
    total = (needed_gib - 1) * GIB
    base = Footprint(8 * GIB, 0, 0, total - 8 * GIB, 0, 0, 0, total, {"cuda_context": GIB}, ())
    return replace(base, needed_bytes=needed_gib * GIB, verdict=verdict, margin_bytes=(16 - needed_gib) * GIB, **fields)


def plan(stock=None, tiled=None, **fields):
    stock, tiled = stock or footprint(20, "no"), tiled or footprint(12, "fits")
    base = Plan("tiny", "LoRA", 512, "cuda", 10, 1, 16 * GIB, stock, tiled, None, "Traced.", ())
    return replace(base, **{"card": cards.card_named("T4", None)} | fields)


def terminal():
    return Console(file=io.StringIO(), width=80, force_terminal=True, color_system=None)


def printed(result):
    print_plan(console := terminal(), result)
    return console.file.getvalue()


@pytest.mark.parametrize(
    ("stock", "severity", "words"),
    [
        (footprint(13, "fits"), "ok", "fits on the T4 (16.0 GiB), with 3.00 GiB to spare"),
        (footprint(15, "tight"), "warning", "is tight on the T4 (16.0 GiB), with only 1.00 GiB to spare"),
        (footprint(20, "no"), "error", "does not fit on the T4 (16.0 GiB), by 4.00 GiB"),
        (footprint(20, "no", total_bytes=10 * GIB, evaluation_bytes=19 * GIB), "error", "by 4.00 GiB in evaluation"),
        (footprint(20, "no", weights_bytes=17 * GIB), "error", "by 4.00 GiB, and cannot even load its weights"),
    ],
)
def test_the_verdict_names_the_card_the_margin_and_what_does_not_fit(stock, severity, words):
    verdict = fit_verdict.verdict(plan(stock))
    assert verdict.severity == severity
    assert verdict.text.endswith(f"{words}; the tiled run fits, with 4.00 GiB to spare.")


def test_each_figure_is_marked_with_its_source_and_absent_ones_are_left_out():
    stock = footprint(
        20, "no", sources={"total_bytes": "traced", "cuda_context": "allowed", "budget_bytes": "measured"}
    )
    rows = {label: cells for label, *cells in fit_text.table(plan(stock)).rows}
    assert rows["Allocated peak"] == ["19.0 GiB", "11.0 GiB", "traced"]
    assert (rows["GPU context"][-1], rows["Available"][-1]) == ("allowed for", "measured")
    assert not rows.keys() & {"Evaluation peak", "Reserved peak", "Host memory", "Communication"}


def test_the_breakdown_adds_up_to_what_is_needed_whichever_peak_is_the_highest():
    stock = replace(footprint(12, "fits", evaluation_bytes=12 * GIB, loading_bytes=13 * GIB), needed_bytes=14 * GIB)
    parts = fit_text.breakdown(plan(stock))
    assert [sum(sizes) for sizes in zip(*parts.values(), strict=True)] == [14 * GIB, 12 * GIB]


def test_tight_advice_is_a_warning_even_if_it_needs_as_much_as_the_stock_run():
    advice = Advice(False, False, None, 1, 15 * GIB, "The run is tight.", "code", verdict="tight")
    (suggestion,) = fit_advice.suggestions(plan(footprint(15, "tight"), advice=advice))
    assert (suggestion.severity, suggestion.title) == ("warning", advice.words)


def test_a_plan_without_searches_claims_no_limits():
    assert not any(words in printed(plan()) for words in ("Longest", "Largest", "fits on", "None"))


def test_many_cards_are_summarised_and_a_few_are_listed_smallest_first():
    few, every = ("H100", "of a newer engine", "T4", "RTX 4090"), tuple(cards.names())
    result = plan(footprint(20, "no", cards=few), footprint(12, "fits", cards=every))
    (_, stock), (_, tiled) = fit_verdict.other_cards(result)
    assert stock == "T4, RTX 4090, H100, of a newer engine"
    assert tiled.startswith(f"{len(every)} cards") and "H100" not in tiled


@pytest.mark.parametrize(("python", "count"), [("patch(model)", 1), ("patch(model, mlp_chunk_tokens=256)", 2)])
def test_advice_that_is_one_of_the_alternatives_is_not_repeated(python, count):
    advice = Advice(False, True, None, 1, 12 * GIB, "The run fits with patch.", python)
    assert len(fit_advice.suggestions(plan(advice=advice, alternatives=(ALTERNATIVE,)))) == count


def test_a_dataset_is_described_by_its_cut_and_its_worst_batch():
    assert "shortens 8 examples (4.0%), and cuts off 1,000 tokens (2.0%)" in fit_inputs.cut_off(DATA)
    assert "2 × 512 tokens, in which the shortest sequence is padded from 300" in fit_inputs.worst_batch(DATA)


def test_every_output_has_the_whole_plan_and_keeps_a_users_text_as_text():
    taken, unmodelled = TakenSetting("output_dir", MARKUP, False), UnmodelledSetting("deepspeed", MARKUP, "Needs less.")
    config = TrainingConfig("run.yml", "Axolotl", {}, (taken,), (unmodelled,))
    result = plan(training_config=config, data=DATA, alternatives=(replace(ALTERNATIVE, config="lora_r: 8"),))
    text, html, markdown = printed(result), as_html([sections.plan(result)]), as_markdown([sections.plan(result)])
    for output in (text, html, markdown):
        assert output.index("The stock run does not fit") < output.index("Allocated peak")
        assert all(words in output for words in ("output_dir", "Needs less.", "chat.jsonl", "Little.", "lora_r: 8"))
        assert "\x1b" not in output
    assert "<b>[red]x" in text and "<b>[red]" not in html and "<b>" not in markdown
    assert max(map(len, text.splitlines())) <= 80


def test_the_progress_line_shows_the_verdict_during_the_searches():
    with ProgressBars(console := terminal()) as bars:
        bars.show(VerdictReached(plan()))
    assert "The stock run does not fit on the T4" in console.file.getvalue()


def test_a_measured_evaluation_is_shown_even_if_an_older_version_predicted_none():
    step = saved_results.read(SAVED_STEP).measured[0]
    assert "Evaluation" not in dict(fit_text.measured_table("", {"Stock": step}).rows)
    assert ("Evaluation", "1.00 GiB") in fit_text.measured_table(
        "", {"Stock": replace(step, evaluation_bytes=GIB)}
    ).rows


def test_a_budget_on_the_cpu_does_not_read_as_what_the_run_needs():
    assert "fits on the CPU (16.0 GiB)" in fit_verdict.verdict(plan(footprint(13, "fits"), card=None)).text
