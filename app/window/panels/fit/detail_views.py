"""The tabs that show a plan's figures, and what it took from a training config and a dataset."""

from collections.abc import Iterable

from PySide6.QtWidgets import QWidget

from weighbridge.app.present import fit_inputs, fit_text, fit_verdict
from weighbridge.app.present.text import escape_html
from weighbridge.app.window.widgets.containers import Card
from weighbridge.app.window.widgets.layouts import column, row
from weighbridge.app.window.widgets.rich_text import RichText, severity_html, table_html
from weighbridge.engine.api.results.dataset import DatasetLengths
from weighbridge.engine.api.results.training import Plan
from weighbridge.engine.api.results.training_config import TrainingConfig

from .plan_charts import DatasetChart


def _paragraphs(paragraphs: Iterable[str]) -> str:
    return "".join(f"<p style='margin:0 0 9px 0'>{html}</p>" for html in paragraphs)


def _with_heading(heading: str, text: str) -> str:
    return f"<b>{escape_html(heading)}</b><br>{escape_html(text)}"


class FiguresView(Card):
    """A plan's table of memory, beside a description of the run and the GPUs that it fits on."""

    def __init__(self) -> None:
        super().__init__()
        self.table, self.notes = RichText("Figures"), RichText("About the figures")
        self.set_content(row((self.table, 1), (self.notes, 1), spacing=16))

    def show_plan(self, plan: Plan) -> None:
        self.table.show_html(table_html(fit_text.table(plan), text_columns=(3,), bold_labels=("Needed",)))
        facts = [(fit_text.model_title(plan), plan.description), *fit_verdict.other_cards(plan)]
        evidence = f"<span class='muted'>{escape_html(plan.evidence)}</span>"
        self.notes.show_html(_paragraphs([*(_with_heading(*fact) for fact in facts), evidence]))


class ConfigView(Card):
    """The settings that the plan took from a training config, beside those whose effect on memory it ignores."""

    def __init__(self) -> None:
        super().__init__()
        self.taken, self.unmodelled = RichText("Settings taken"), RichText("Settings not modelled")
        self.set_content(row((self.taken, 2), (self.unmodelled, 1), spacing=16))

    def show_config(self, config: TrainingConfig) -> None:
        self.taken.show_html(table_html(fit_inputs.taken_table(config), text_columns=(1,)))
        (heading, _), rows = fit_inputs.unmodelled_table(config)
        title = severity_html("warning", heading) if rows else "No setting that is known to affect memory was left out."
        self.unmodelled.show_html(_paragraphs([title, *(_with_heading(*each) for each in rows)]))


class DatasetView(QWidget):
    """A dataset's lengths in words and as a histogram. The chart is built when it is first needed."""

    def __init__(self) -> None:
        super().__init__()
        self.text = RichText("The dataset's lengths")
        self.chart: DatasetChart | None = None
        self._row = row((Card(column(self.text)), 1), spacing=10)
        self.setLayout(self._row)

    def show_lengths(self, data: DatasetLengths) -> None:
        title = f"<b>{escape_html(fit_inputs.dataset_title(data))}</b>"
        sentences = map(escape_html, (fit_inputs.cut_off(data), fit_inputs.worst_batch(data)))
        self.text.show_html(title + table_html(fit_inputs.lengths_table(data)) + _paragraphs(sentences))
        if self.chart is None:
            self.chart = DatasetChart()
            self._row.addWidget(self.chart, 1)
        self.chart.show_lengths(data)

    def exclude_from_exports(self) -> None:
        if self.chart:
            self.chart.exclude_from_exports()
