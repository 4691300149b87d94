"""What each section of the report shows. A contender's position is its series, and so its colour."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evalfleet.analysis.compare import Comparison, compare_all, matchups
from evalfleet.analysis.contenders import Contender
from evalfleet.analysis.figures import CONVERSATION_METRICS, MISSING, dollars, figure, setting_text
from evalfleet.analysis.report.plots import Axis, Dot, Plot, curves, histogram
from evalfleet.analysis.rows import natural_order
from evalfleet.analysis.runs import StoredRun
from evalfleet.analysis.stats import Estimate
from evalfleet.analysis.summary import Summary, accuracy, breakdown
from evalfleet.errors import BadInput

ByRun = Sequence[Sequence[Contender]]
Table = dict[str, list[tuple[str, str]]]
"""By row title: each column's figure, and a remark on it."""

_METRIC_TITLES = {
    "invalid": "No answer found",
    "truncated": "Cut off by the token limit",
    "majority_vote": "Majority vote",
}


@dataclass(frozen=True)
class DotPlot:
    axis: Axis
    groups: dict[str, list[Dot]]

    @classmethod
    def of(cls, groups: dict[str, list[Dot]]) -> "DotPlot":
        highs = (dot.estimate.high for dots in groups.values() for dot in dots)
        return cls(Axis.covering(highs, ".0%", least_step=0.01), groups)


@dataclass(frozen=True)
class ComparisonView:
    result: Comparison
    first: int
    second: int
    axis: Axis
    is_corrected: bool

    @property
    def both_right(self) -> int:
        return round(self.result.first_accuracy * self.result.n) - self.result.lost


@dataclass(frozen=True)
class DatasetView:
    columns: dict[int, str]
    table: Table
    curves: list[Plot]


def scores(contenders: Sequence[Contender]) -> DotPlot:
    scored = [contender.rows.scored for contender in contenders]
    dots = [Dot(contenders[at].label, at, accuracy(rows), len(rows)) for at, rows in enumerate(scored)]
    return DotPlot.of({"": dots})


def comparisons(by_run: ByRun) -> tuple[list[ComparisonView], list[str]]:
    """Within each task. Runs that cannot be compared still get their report, with the reason."""
    series = _series(by_run)
    views, refusals = [], []
    for task in dict.fromkeys(own[0].run.spec.task for own in by_run):
        runs = [own for own in by_run if own[0].run.spec.task == task]
        if sum(map(len, runs)) == 1:
            continue
        matches = matchups(runs)
        try:
            results = compare_all(matches)
        except BadInput as refusal:
            refusals.append(str(refusal))
            continue
        axis = Axis.covering((100 * end for result in results for end in (result.low, result.high)), "+g")
        views += [
            ComparisonView(result, series[first], series[second], axis, is_corrected=len(results) > 1)
            for (first, second), result in zip(matches, results, strict=True)
        ]
    return views, refusals


def breakdowns(contenders: Sequence[Contender]) -> dict[str, DotPlot]:
    """Conversations have a section of their own for methods and datasets."""
    found: dict[str, dict[str, list[Dot]]] = {}
    for series, contender in enumerate(contenders):
        for name in contender.run.spec.breakdowns:
            if not (contender.method and name in ("method", "dataset")):
                for label, (n, estimate) in breakdown(contender.rows.scored, name).items():
                    dot = Dot(contender.label, series, estimate, n)
                    found.setdefault(name, {}).setdefault(label, []).append(dot)
    return {
        name: DotPlot.of({label: groups[label] for label in sorted(groups, key=natural_order)})
        for name, groups in found.items()
    }


def conversations(by_run: ByRun, summaries: Sequence[Summary]) -> dict[str, DatasetView]:
    series = _series(by_run)
    labels = {at: contender.label for contender, at in series.items()}
    datasets: dict[str, dict[int, Summary]] = {}
    for own, summary in zip(by_run, summaries, strict=True):
        for contender in own:
            for part in summary.get("conversations", []):
                if part["method"] == contender.method:
                    datasets.setdefault(part["dataset"], {})[series[contender]] = part
    return {
        dataset: DatasetView(
            {at: labels[at] for at in parts}, _method_table(parts), list(_curves(parts, labels))
        )
        for dataset, parts in datasets.items()
    }


def distributions(contenders: Sequence[Contender]) -> Iterator[Plot]:
    labels = dict(enumerate(contender.label for contender in contenders))
    for title, unit, name in (
        ("Length", "output tokens", "completion_tokens"),
        ("Latency", "seconds", "latency_s"),
    ):
        columns = (contender.rows.numbers(name) for contender in contenders)
        if values := {at: known for at, own in enumerate(columns) if len(known := own[np.isfinite(own)])}:
            yield histogram(title, unit, values, labels)


def facts(summaries: Sequence[Summary]) -> Table:
    """A column for each run."""
    columns = [dict(_run_facts(summary)) for summary in summaries]
    titles = dict.fromkeys(title for column in columns for title in column)
    return {title: [column.get(title, (MISSING, "")) for column in columns] for title in titles}


def settings(runs: Sequence[StoredRun]) -> tuple[Table, Table]:
    """Those that differ between the runs, and those that they share."""
    columns = [
        run.settings() | {f"{name} version": v for name, v in run.spec.versions.items()} for run in runs
    ]
    names = dict.fromkeys(name for column in columns for name in column)
    rows = {name: [(setting_text(column.get(name)), "") for column in columns] for name in names}
    differing = {name: cells for name, cells in rows.items() if len(set(cells)) > 1}
    return differing, {name: cells[:1] for name, cells in rows.items() if name not in differing}


def _series(by_run: ByRun) -> dict[Contender, int]:
    return {contender: at for at, contender in enumerate(contender for own in by_run for contender in own)}


def _cell(estimate: Mapping[str, Any], form: str) -> tuple[str, str]:
    value, low, high = (figure(estimate[name], form) for name in Estimate._fields)
    return value, "" if estimate["low"] is None else f"{low} to {high}"


def _form(name: str) -> str:
    """Shares are percentages on the page."""
    form = CONVERSATION_METRICS[name][1]
    return form.replace(".3f", ".1%") if name.startswith(("success", "timeout")) else form


def _method_table(parts: Mapping[int, Summary]) -> Table:
    return {
        **{
            title: [_cell(part["metrics"][name], _form(name)) for part in parts.values()]
            for name, (title, _) in CONVERSATION_METRICS.items()
            if any(part["metrics"][name]["value"] is not None for part in parts.values())
        },
        "Sessions scored": [(f"{part['n']:,}", f"{part['profiles']:,} profiles") for part in parts.values()],
        "Sessions an hour": [(figure(part["sessions_per_hour"], ",.0f"), "") for part in parts.values()],
        "Cost": [(dollars(part["cost_usd"]), "") for part in parts.values()],
    }


def _curves(parts: Mapping[int, Summary], labels: Mapping[int, str]) -> Iterator[Plot]:
    for name in ("success_rate", "user_tokens", "enforcements"):
        points = {
            series: {
                each["session_index"] + 1: Estimate(**each["metrics"][name]) for each in part["sessions"]
            }
            for series, part in parts.items()
        }
        yield curves(CONVERSATION_METRICS[name][0], _form(name), points, labels)


def _run_facts(summary: Summary) -> Iterator[tuple[str, tuple[str, str]]]:
    yield "Model", (setting_text(summary["model"]), "")
    yield "Status", (summary["status"], f"{summary['n']:,} of {summary['total']:,} scored")
    yield "Errors", (f"{summary['errors']:,}", "")
    yield "Ungraded", (f"{summary['ungraded']:,}", "")
    for name, estimate in summary["metrics"].items():
        if name != "accuracy" and estimate["value"] is not None:
            yield _METRIC_TITLES.get(name, name), _cell(estimate, ".1%")
    speed = figure(summary["output_tokens_per_s"], ",.0f")
    yield "Time", (f"{summary['latency_s']:,.1f} s", f"{speed} output tokens a second")
    for role, usage in summary["usage"].items():
        cost = "" if usage["cost_usd"] is None else f", {dollars(usage['cost_usd'])}"
        tokens = f"{usage['prompt_tokens']:,} in, {usage['completion_tokens']:,} out"
        yield f"Tokens: {role}", (tokens, f"{usage['calls']:,} calls{cost}")
    if summary["cost_usd"] is not None:
        yield "Cost", (dollars(summary["cost_usd"]), "")
