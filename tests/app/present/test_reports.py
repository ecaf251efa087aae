import csv
import io
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from weighbridge.app.present.as_csv import as_csv
from weighbridge.app.present.as_html import as_html
from weighbridge.app.present.as_markdown import as_markdown
from weighbridge.app.present.blocks import CodeBlock, Paragraph, Section, Table
from weighbridge.engine.api.findings import Finding

PIECES = [
    "<b>",
    "<script>",
    "&amp;",
    "|",
    "`",
    "```",
    "*",
    "_",
    "__",
    "[a](b)",
    "![",
    "# ",
    "- ",
    "1. ",
    "\\",
    "~~",
    "x",
]
NAMES = st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map(lambda pieces: "".join(pieces).strip())


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def rendered_markdown(sections):
    return MarkdownIt().enable(["table", "strikethrough"]).render(as_markdown(sections))


@pytest.mark.parametrize("render", [as_html, rendered_markdown])
@given(name=NAMES)
def test_a_name_stays_text_in_every_part_of_a_report(render, name):
    def page(words):
        finding = Finding("error", "code", words, words, words)
        blocks = [
            Paragraph(words),
            Paragraph(f"{words} z", "ok"),
            CodeBlock(words),
            Table((words, "b"), [(words, 1)]),
            finding,
        ]
        return Page(render([Section(words, blocks)]))

    odd, plain = page(name), page("NAME")
    assert (odd.tags, odd.text) == (plain.tags, plain.text.replace("NAME", name))


def test_csv_has_no_formulas_and_keeps_numbers_as_numbers():
    table = Table(("name", "value"), [("=1+1", -2.5), (" @x", None), ('a,"b"\n', 3)])
    assert list(csv.reader(io.StringIO(as_csv(table))))[1:] == [["'=1+1", "-2.5"], ["' @x", ""], ['a,"b"\\n', "3"]]


def test_check_writes_a_report_and_replaces_one_only_with_force(sample, tmp_path, cli):
    arguments = ("check", sample / "adapter-broken", "--report", path := tmp_path / "a.html")
    assert cli(*arguments).returncode == 1
    page = Page(path.read_text(encoding="utf-8"))
    assert "12 NaN, first at [0, 5]" in page.text and not {"script", "link"} & set(page.tags)
    path.write_text("mine")
    assert (cli(*arguments).returncode, path.read_text()) == (2, "mine")


def test_a_report_that_cannot_be_written_does_not_lose_the_result(sample, cli):
    status, report = cli.json("check", sample / "adapter-sound", "--report", "/proc/a.md")
    assert (status, report["tensor_count"], report["findings"][-1]["code"]) == (1, 112, "cannot-write")
