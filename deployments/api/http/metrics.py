"""The run-level figures at /metrics."""

from collections import Counter
from collections.abc import Iterator
from typing import get_args

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from deployments.api.queue.catalogue import Catalogue, RunRecord, Status
from deployments.api.queue.snapshots import Snapshot, Snapshots
from deployments.api.queue.sweeps import SweepState, cell_of, sweep_around
from evalfleet.system.text import printable

ENDED_RUNS_SHOWN = 10

_RUN_LABELS = ("run", "task", "model")
_GAUGES = {
    "planned_samples": "Samples in the finished run.",
    "accuracy": "Share of the samples scored so far that are correct.",
    "cost_usd": "US dollars spent on outside APIs.",
    "committed_usd": "What counts against the budget: money spent, and calls that may have been paid for.",
    "budget_usd": "The run's max_cost, if it has one.",
    "live": "1 while the run is running.",
    "samples_per_hour": "Samples or sessions stored, per hour spent on them.",
}


class RunMetrics(Collector):
    """Computed at each scrape, so a run's series end when it leaves the most recent few."""

    def __init__(self, catalogue: Catalogue, snapshots: Snapshots) -> None:
        self._catalogue = catalogue
        self._snapshots = snapshots

    def collect(self) -> Iterator[GaugeMetricFamily]:
        records = self._catalogue.newest_first("run")
        runs = GaugeMetricFamily("evalfleet_runs", "Runs known to the service.", labels=["status"])
        counts = Counter(record.status for record in records)
        for status in get_args(Status):
            runs.add_metric([status], counts[status])
        samples = GaugeMetricFamily(
            "evalfleet_run_samples", "Samples stored.", labels=[*_RUN_LABELS, "status"]
        )
        scores = GaugeMetricFamily(
            "evalfleet_run_metric",
            "Each metric of the samples scored so far.",
            labels=[*_RUN_LABELS, "metric", "headline"],
        )
        gauges = {
            name: GaugeMetricFamily(f"evalfleet_run_{name}", about, labels=_RUN_LABELS)
            for name, about in _GAUGES.items()
        }
        for record in _shown(records):
            snapshot = self._snapshots.of(record)
            # Until the model's name is known, a series would start under one label and go on under another.
            if snapshot.total is None:
                continue
            labels, progress = [record.id, record.task, printable(snapshot.model or "")], snapshot.progress
            for status, count in {
                "ok": progress.ok,
                "ungraded": progress.ungraded,
                "error": progress.errors,
            }.items():
                samples.add_metric([*labels, status], count)
            for name, score in snapshot.values.items():
                scores.add_metric([*labels, printable(name), str(name == snapshot.headline).lower()], score)
            for name, value in _values(record, snapshot).items():
                if value is not None:
                    gauges[name].add_metric(labels, value)
        yield from (runs, samples, scores, *gauges.values())
        yield from self._sweeps(_shown(records))

    def _sweeps(self, shown: list[RunRecord]) -> Iterator[GaugeMetricFamily]:
        """Those that have a cell among the runs shown."""
        cells = GaugeMetricFamily("evalfleet_sweep_cells", "Cells of a sweep.", labels=["sweep", "status"])
        cost = GaugeMetricFamily("evalfleet_sweep_cost_usd", "US dollars over all cells.", labels=["sweep"])
        scores = GaugeMetricFamily(
            "evalfleet_sweep_score",
            "A complete cell's headline.",
            labels=["sweep", "task", "model", "metric"],
        )
        for location in filter(None, set(map(sweep_around, shown))):
            state = SweepState.at(location, self._catalogue, self._snapshots)
            if state.planned is None:
                continue
            name, counts = printable(self._catalogue.short_name(location)), state.counts()
            for status in (*get_args(Status), "not begun"):
                cells.add_metric([name, status], counts[status])
            cost.add_metric([name], state.cost_usd)
            for record, snapshot in state.cells:
                model, task = map(printable, cell_of(record))
                if record.status == "complete" and snapshot.headline in snapshot.values:
                    scores.add_metric(
                        [name, task, model, printable(snapshot.headline)], snapshot.values[snapshot.headline]
                    )
        yield from (cells, cost, scores)


def _shown(records: list[RunRecord]) -> list[RunRecord]:
    ended = sorted((record for record in records if record.has_ended), key=lambda record: record.changed_at)
    return [*(record for record in records if record.status == "running"), *ended[-ENDED_RUNS_SHOWN:]]


def _values(record: RunRecord, snapshot: Snapshot) -> dict[str, float | None]:
    progress = snapshot.progress
    return {
        "planned_samples": snapshot.total,
        "accuracy": snapshot.accuracy,
        "cost_usd": snapshot.cost_usd or 0,
        "committed_usd": progress.committed_usd,
        "budget_usd": snapshot.budget_usd,
        "live": record.status == "running",
        "samples_per_hour": 3600 * progress.done / progress.elapsed_s if progress.elapsed_s else 0,
    }
