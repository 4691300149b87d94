"""A run's summary as plain text."""

from collections.abc import Iterator, Sequence
from typing import Any

from evalfleet.analysis.figures import CONVERSATION_METRICS, count_of, dollars, figure, with_interval
from evalfleet.system.text import printable


def render_summary(summary: dict[str, Any], location: str) -> str:
    sections = [
        _heading(summary),
        _script_lines(summary),
        _details(summary),
        *_breakdowns(summary),
        *_conversations(summary.get("conversations", [])),
        _usage(summary),
        _problems(summary),
        [f"Results: {one_line(location)}"],
    ]
    return "\n\n".join(filter(None, map("\n".join, sections)))


def one_line(text: object) -> str:
    """Stored text can neither drive the terminal nor start a line that passes for one of ours."""
    return " ".join(printable(str(text)).splitlines())


def table(rows: Sequence[Sequence[object]], text_columns: int = 1) -> list[str]:
    """The first columns are aligned left, and the others, being numbers, right."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if index < text_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]


def _heading(summary: dict[str, Any]) -> Iterator[str]:
    scored = f"{summary['n']:,} of {count_of(summary['total'], 'sample')} scored"
    yield one_line(f"{summary['task']} on {summary['model']}: {summary['status']}, {scored}")
    if not summary["n"]:
        yield "No sample has been scored, so there is no score."
    elif summary["n"] < summary["total"]:
        yield "PARTIAL SCORE: it counts the scored samples alone."
    for note in summary["notes"]:
        yield f"Note: {one_line(note)}"


def _script_lines(summary: dict[str, Any]) -> Iterator[str]:
    """The lines of SGLang's GSM8K script, which people parse."""
    for name in ("accuracy", "invalid"):
        if (value := summary["metrics"][name]["value"]) is not None:
            yield f"{name.title()}: {value:.3f}"
    if summary["output_tokens_per_s"] is not None:
        yield f"Latency: {summary['latency_s']:.3f} s"
        yield f"Output throughput: {summary['output_tokens_per_s']:.3f} token/s"


def _details(summary: dict[str, Any]) -> Iterator[str]:
    metrics = summary["metrics"]
    if summary["n"]:
        yield f"95% interval: {metrics['accuracy']['low']:.3f} to {metrics['accuracy']['high']:.3f}"
    for name, estimate in metrics.items():
        if name not in ("accuracy", "invalid", "truncated") and estimate["value"] is not None:
            yield f"{name.replace('majority_vote', 'Majority vote')}: {with_interval(estimate)}"
    if (truncated := metrics["truncated"]["value"]) is not None:
        yield f"Cut off by the token limit: {truncated:.1%}"
    if summary.get("sessions_per_hour") is not None:
        yield f"Sessions an hour: {summary['sessions_per_hour']:.0f}"
    yield f"Errors: {summary['errors']}"
    if summary["ungraded"]:
        yield f"Ungraded: {summary['ungraded']}"


def _breakdowns(summary: dict[str, Any]) -> Iterator[list[str]]:
    shown_below = ("dataset", "method") if "conversations" in summary else ()
    for name, parts in summary["breakdowns"].items():
        if parts and name not in shown_below:
            rows = [(label, f"{part['n']:,}", with_interval(part)) for label, part in parts.items()]
            yield table([(name, "n", "accuracy [95% interval]"), *rows])


def _conversations(parts: list[dict[str, Any]]) -> Iterator[list[str]]:
    """For each dataset, a column for each method."""
    for dataset in dict.fromkeys(part["dataset"] for part in parts):
        methods = [part for part in parts if part["dataset"] == dataset]
        rows = [
            [dataset, *(part["method"] for part in methods)],
            ["Sessions scored", *(f"{part['n']:,}" for part in methods)],
        ]
        for name, (title, form) in CONVERSATION_METRICS.items():
            if any(part["metrics"][name]["value"] is not None for part in methods):
                rows.append([title, *(with_interval(part["metrics"][name], form) for part in methods)])
        rows.append(["Sessions an hour", *(figure(part["sessions_per_hour"], ".0f") for part in methods)])
        rows.append(["Cost", *(dollars(part["cost_usd"]) for part in methods)])
        yield table(rows)
    if parts:
        yield ["Brackets hold 95% intervals, clustered by profile. A trend is the change per session."]


def _usage(summary: dict[str, Any]) -> list[str]:
    counts = ("calls", "prompt_tokens", "completion_tokens")
    rows = [
        [role, *(f"{usage[name]:,}" for name in counts), dollars(usage["cost_usd"])]
        for role, usage in summary["usage"].items()
    ]
    if len(rows) > 1:
        totals = (sum(usage[name] for usage in summary["usage"].values()) for name in counts)
        rows.append(["total", *(f"{total:,}" for total in totals), dollars(summary["cost_usd"])])
    return table([["role", "calls", "prompt tokens", "completion tokens", "cost"], *rows]) if rows else []


def _problems(summary: dict[str, Any]) -> Iterator[str]:
    if summary["error_causes"]:
        yield "Commonest failures, none of which is scored as wrong:"
    for failure in summary["error_causes"]:
        yield f"  {failure['count']:,} x {one_line(failure['cause'])}"
    if summary["cause"] and summary["status"] == "incomplete":
        yield f"Stopped: {one_line(summary['cause'])}"
