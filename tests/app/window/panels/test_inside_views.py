from dataclasses import replace

import pytest

from weighbridge.app.window.panels.model.inside.views import InsideViews
from weighbridge.app.window.widgets.containers import tabs_of
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Cancelled, Done, Failed
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import DescribeModel
from weighbridge.engine.api.results.description import (
    ChatTemplate,
    ConfigField,
    ConfigFile,
    ModelDescription,
    SpecialToken,
    TokenizerSummary,
)

FIELDS = {("eos_token_id",): "0", ("rope",): "1 field", ("rope", "factor"): '"<b>8</b>"'}
TOKENS = (SpecialToken("<s>", 0, ("bos_token",), True, False, True), SpecialToken("<end>", 1, (), False, True, True))
DESCRIPTION = ModelDescription(
    "model",
    (ConfigFile("config.json", tuple(ConfigField(*each) for each in FIELDS.items()), is_complete=True),),
    TokenizerSummary(100, TOKENS, 0, "eos_token_id in config.json"),
    ChatTemplate("chat_template.jinja", "{{ messages }}<end>", "<s><i>Hello</i><end>\n", is_complete=True),
    (),
)
MISMATCH = Finding("warning", Code.STOP_TOKEN_MISMATCH, "config.json", "A turn ends with <end>.", "Set eos_token_id.")


@pytest.fixture
def inside(window, held_jobs):
    views = InsideViews(window.engine)
    views.tabs = tabs_of("Views", views.pages)
    views.tabs.setParent(window)
    views.tabs.resize(500, 300)
    views.reset("model")
    return views


def shown(inside, title):
    inside.tabs.show()
    inside.tabs.show_page(inside.pages[title])
    return inside.pages[title].view


def descriptions_in(held_jobs):
    return [job for request, job in held_jobs if isinstance(request, DescribeModel)]


def rows(item):
    children = [child for child in map(item.child, range(item.childCount())) if not child.isHidden()]
    return [row for child in children for row in [(child.text(0), child.text(1)), *rows(child)]]


def test_one_job_starts_when_a_page_is_first_shown_and_each_page_marks_what_a_finding_names(inside, held_jobs, click):
    inside.show_findings([MISMATCH, Finding("error", Code.NAN_VALUES, "model.safetensors", "It has NaN.", "")])
    assert not descriptions_in(held_jobs) and not any(page.view for page in inside.pages.values())
    assert shown(inside, "Tokens").progress.isVisible() and shown(inside, "Config").progress.isVisible()
    (job,) = descriptions_in(held_jobs)
    job.deliver(Done(DESCRIPTION))

    fields = shown(inside, "Config").fields
    assert rows(fields.tree.topLevelItem(0))[0] == ("▲ eos_token_id", "0")
    fields.search.setText("FACTOR")
    assert rows(fields.tree.topLevelItem(0)) == [("rope", "1 field"), ("factor", '"<b>8</b>"')]
    assert rows(shown(inside, "Tokens").tokens.tree.invisibleRootItem()) == [("<s>", "0"), ("▲ <end>", "1")]
    template = shown(inside, "Chat template")
    assert template.text.toPlainText() == "<s><i>Hello</i><end>\n"
    marked = [each for each in template.text.document().firstBlock().textFormats() if each.format.toolTip()]
    assert [(each.start, each.length, each.format.fontUnderline()) for each in marked] == [(0, 3, False), (15, 5, True)]
    click(template.source_button)
    assert template.text.toPlainText() == "{{ messages }}<end>"
    for page in inside.pages.values():
        assert "A turn ends" in page.view.findings.toPlainText() and "NaN" not in page.view.findings.toPlainText()


def test_a_page_with_nothing_to_show_says_why(inside, held_jobs, click):
    view = shown(inside, "Chat template")
    descriptions_in(held_jobs)[-1].deliver(Cancelled())
    assert "cancelled" in view.message.text()
    click(view.retry_button)
    descriptions_in(held_jobs)[-1].deliver(Failed(Finding("error", Code.CANNOT_OPEN, None, "It is gone.", "Find it.")))
    assert "It is gone" in view.findings.toPlainText()
    click(view.retry_button)
    late_job = descriptions_in(held_jobs)[-1]
    inside.reset("other")
    late_job.deliver(Done(DESCRIPTION))
    assert not view.content.isVisible()

    damage = Finding("error", Code.FILE_TRUNCATED, "tokenizer.json", "tokenizer.json is cut short.", "Download it.")
    no_template = ChatTemplate("tokenizer_config.json", "", "", is_complete=True)
    inside.show_findings([damage])
    bare = replace(DESCRIPTION, tokenizer=None, chat_template=no_template, findings=(damage,))
    descriptions_in(held_jobs)[-1].deliver(Done(bare))
    assert "no chat template" in view.message.text() and not view.findings.isVisible()
    assert shown(inside, "Tokens").findings.toPlainText().count("cut short") == 1
