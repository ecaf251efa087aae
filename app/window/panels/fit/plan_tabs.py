"""The tabs under the verdict, which show each part of a plan as it arrives."""

from functools import cached_property

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QGraphicsOpacityEffect, QWidget

from weighbridge.app.present import fit_advice
from weighbridge.app.state.plan import PlanState
from weighbridge.app.window.charts import preloading
from weighbridge.app.window.widgets.containers import Tabs
from weighbridge.app.window.widgets.labels import label
from weighbridge.app.window.widgets.layouts import as_widget, row
from weighbridge.engine.api.results.training import Plan

from .advice_view import AdviceView
from .detail_views import ConfigView, DatasetView, FiguresView
from .plan_charts import BreakdownChart, LengthChart


class PlanTabs(Tabs):
    """The Fit panel's tabs: several views of the plan, followed by the Measure tab.

    The Config and Dataset tabs appear only if the plan was made from a training config or a dataset.
    """

    def __init__(self, state: PlanState, measure: QWidget) -> None:
        super().__init__("Views of the plan")
        self._state = state
        self.charts: tuple[LengthChart, BreakdownChart] | None = None
        self.figures, self.advice, self.config, self.dataset = FiguresView(), AdviceView(), ConfigView(), DatasetView()
        self._no_charts = label("The charts appear once a run has been planned.", "muted")
        self._no_charts.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._chart_row = row(self._no_charts, spacing=10)
        self._plan_pages = {
            "Charts": as_widget(self._chart_row),
            "Figures": self.figures,
            "Advice": self.advice,
            "Config": self.config,
            "Dataset": self.dataset,
        }
        for title, page in (self._plan_pages | {"Measure": measure}).items():
            self.add_page(page, title)
        for page in (self.config, self.dataset):
            self.setTabVisible(self.index_of_page(page), False)

    @cached_property
    def _length_chart(self) -> LengthChart:
        self._add_hidden(chart := LengthChart(), stretch=3)
        return chart

    @cached_property
    def _breakdown_chart(self) -> BreakdownChart:
        self._add_hidden(chart := BreakdownChart(), stretch=2)
        return chart

    def _add_hidden(self, chart: QWidget, stretch: int) -> None:
        chart.hide()
        self._chart_row.addWidget(chart, stretch)

    def prepare_charts(self) -> None:
        """Build the charts while the first plan is being made, so that showing it does not stall the window."""
        preloading.build_in_turn(self, lambda: self._length_chart, lambda: self._breakdown_chart)

    def show_plan(self, plan: Plan) -> None:
        if self.charts is None:
            self._no_charts.hide()
            self.charts = self._length_chart, self._breakdown_chart
            for chart in self.charts:
                chart.show()
        self.show_curves()
        self.charts[1].show_plan(plan)
        self.figures.show_plan(plan)
        self.show_advice(plan)
        if plan.training_config:
            self.config.show_config(plan.training_config)
            count = len(plan.training_config.unmodelled)
            self.setTabText(self.index_of_page(self.config), f"Config ({count} not modelled)" if count else "Config")
        if plan.data:
            self.dataset.show_lengths(plan.data)
        else:
            self.dataset.exclude_from_exports()
        self.setTabVisible(self.index_of_page(self.config), plan.training_config is not None)
        self.setTabVisible(self.index_of_page(self.dataset), plan.data is not None)

    def show_curves(self) -> None:
        if self.charts and self._state.plan:
            self.charts[0].show_curves(self._state.plan, self._state.curves)

    def show_advice(self, plan: Plan) -> None:
        found = [(each, self._state.is_a_change(each)) for each in fit_advice.suggestions(plan)]
        self.advice.show_suggestions(found, self._why_no_advice(plan))
        title = f"Advice ({len(found)})" if plan.alternatives else "Advice"
        self.setTabText(self.index_of_page(self.advice), title)

    def _why_no_advice(self, plan: Plan) -> str:
        if not plan.budget_bytes:
            return "Choose a card, or enter its memory, to get settings that fit."
        if self._state.is_complete:
            return "No settings were found that fit with room to spare."
        if self._state.is_searching:
            return "Searching for settings that fit…"
        return "The search for settings that fit did not finish."

    def exclude_from_exports(self) -> None:
        for view in (*(self.charts or ()), self.dataset):
            view.exclude_from_exports()

    def fade_if_outdated(self) -> None:
        """Fade and disable the plan's pages while they are for earlier settings."""
        for page in self._plan_pages.values():
            page.setEnabled(self._state.is_current)
            fade = QGraphicsOpacityEffect(page)
            fade.setOpacity(0.3)
            fade.setEnabled(self.charts is not None and not self._state.is_current)
            page.setGraphicsEffect(fade)
