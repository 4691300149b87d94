"""`python -m cluster.monitoring.dashboard` writes the dashboard's JSON. It needs the `dev` extra."""

import itertools
import json
from collections.abc import Iterator
from string import ascii_uppercase

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as models

from cluster.monitoring import DASHBOARD
from cluster.monitoring.panels import QUESTIONS, Panel

_SOURCE = styles.DataSourceRef(type_val="prometheus", uid="${datasource}")
_GRID_COLUMNS = 24
_PANEL_HEIGHT = 8


def dashboard_json() -> str:
    board = (
        dashboard.Dashboard("evalfleet")
        .uid("evalfleet")
        .refresh("10s")
        .time("now-1h", "now")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Prometheus").type("prometheus"))
        .with_variable(_run_picker())
    )
    ids = itertools.count(1)
    for question, panels in QUESTIONS.items():
        board.with_row(dashboard.Row(question).id(next(ids)))
        for panel, width in zip(panels, _widths(len(panels)), strict=True):
            board.with_panel(_draw(panel).id(next(ids)).span(width).height(_PANEL_HEIGHT))
    return json.dumps(board.build(), cls=JSONEncoder, indent=2, sort_keys=True) + "\n"


def _run_picker() -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable("run")
        .label("Run")
        .datasource(_SOURCE)
        .query("label_values(evalfleet_run_planned_samples, run)")
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(models.VariableOption(text="All", value="$__all"))
    )


def _widths(count: int) -> Iterator[int]:
    """Full lines of at most three panels."""
    while count:
        in_line = 2 if count == 4 else min(count, 3)
        yield from [_GRID_COLUMNS // in_line] * in_line
        count -= in_line


def _draw(panel: Panel) -> timeseries.Panel | bargauge.Panel | stat.Panel:
    drawn = _blank(panel).title(panel.title).description(panel.about).datasource(_SOURCE)
    drawn.unit(panel.unit)
    # A score, which has no unit, may be negative.
    if panel.unit != "none":
        drawn.min(0)
    if panel.unit in ("percent", "percentunit"):
        drawn.max(100 if panel.unit == "percent" else 1)
    for name, (legend, expression) in zip(ascii_uppercase, panel.queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(name).expr(expression).legend_format(legend)
        drawn.with_target(query.range() if panel.kind == "lines" else query.instant())
    return drawn


def _blank(panel: Panel) -> timeseries.Panel | bargauge.Panel | stat.Panel:
    if panel.kind == "lines":
        legend = (
            common.VizLegendOptions()
            .show_legend(True)
            .display_mode(styles.LegendDisplayMode.LIST)
            .placement(styles.LegendPlacement.BOTTOM)
        )
        return timeseries.Panel().fill_opacity(10).legend(legend)
    latest = common.ReduceDataOptions().calcs(["lastNotNull"])
    # By default Grafana turns a value red at 80, whatever it measures.
    blue = dashboard.FieldColor().mode(models.FieldColorModeId.FIXED).fixed_color("blue")
    if panel.kind == "bars":
        bars = bargauge.Panel().orientation(styles.VizOrientation.HORIZONTAL)
        return bars.display_mode(styles.BarGaugeDisplayMode.BASIC).reduce_options(latest).color_scheme(blue)
    numbers = stat.Panel().text_mode(styles.BigValueTextMode.VALUE_AND_NAME)
    return numbers.graph_mode(styles.BigValueGraphMode.NONE).reduce_options(latest).color_scheme(blue)


if __name__ == "__main__":
    DASHBOARD.write_text(dashboard_json())
