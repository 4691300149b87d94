"""What the API says about runs and tasks."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from deployments.api.queue.catalogue import RunRecord, Status
from deployments.api.queue.snapshots import Snapshot
from evalfleet.analysis.report import ServedRun


class _View(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, protected_namespaces=())


class RunProgress(_View):
    done: int
    """Samples stored so far: ok, ungraded and errors."""
    total: int | None
    """Null until the run has loaded its data."""
    ok: int
    ungraded: int
    errors: int
    accuracy: float | None
    """Of the samples scored so far. Null for a task with no right and wrong."""
    headline: str
    """The name of the run's main metric."""
    metrics: dict[str, float]
    """By name. Until the run has ended, only means and ratios of scores."""
    elapsed_s: float
    cost_usd: float | None


class RunEntry(_View):
    id: str
    task: str
    model: str | None
    status: Status
    cause: str | None
    """Why it failed, or is incomplete."""
    progress: RunProgress
    created_at: str
    location: str
    """Its folder, which `evalfleet show` and `evalfleet compare` take."""
    job_id: str | None
    """Its latest Ray job."""


class Run(RunEntry):
    request: dict[str, Any] | None
    """The task and the options that it was given."""
    summary: dict[str, Any] | None
    """As in summary.json. Null until the run has ended."""


class _Page(_View):
    total: int
    next_offset: int | None
    """Null on the last page."""


class RunPage(_Page):
    runs: list[RunEntry]


class Sweep(_View):
    id: str
    status: Status
    cause: str | None
    created_at: str
    location: str
    """Its folder, which `evalfleet table` takes."""
    job_id: str | None
    request: dict[str, Any] | None
    cells: dict[str, int]
    """How many have each status, or are `not begun`."""
    cost_usd: float
    runs: list[RunEntry]
    """The cells that have begun."""


class SweepPage(_Page):
    sweeps: list[Sweep]


class SamplePage(_Page):
    samples: list[dict[str, Any]]


class TaskEntry(_View):
    name: str
    description: str
    options: dict[str, Any]
    """The JSON Schema of a submission."""


class TaskList(_View):
    tasks: list[TaskEntry]


class Health(_View):
    status: str


def page_fields(offset: int, limit: int, total: int) -> dict[str, Any]:
    return {"total": total, "next_offset": offset + limit if offset + limit < total else None}


def served_run(record: RunRecord, snapshot: Snapshot) -> ServedRun:
    return ServedRun(
        kind=record.kind,
        id=record.id,
        task=record.task,
        model=snapshot.model,
        status=record.status,
        cause=record.cause,
        created_at=record.created_at,
        has_log=bool(record.jobs),
        done=snapshot.progress.done,
        total=snapshot.total,
        metric=snapshot.headline,
        score=snapshot.metrics.get(snapshot.headline, {"value": None}),
    )


def run_entry(record: RunRecord, snapshot: Snapshot, location: str) -> RunEntry:
    progress = snapshot.progress
    return RunEntry(
        id=record.id,
        task=record.task,
        model=snapshot.model,
        status=record.status,
        cause=record.cause,
        progress=RunProgress(
            done=progress.done,
            total=snapshot.total,
            ok=progress.ok,
            ungraded=progress.ungraded,
            errors=progress.errors,
            accuracy=snapshot.accuracy,
            headline=snapshot.headline,
            metrics=snapshot.values,
            elapsed_s=progress.elapsed_s,
            cost_usd=snapshot.cost_usd,
        ),
        created_at=record.created_at,
        location=location,
        job_id=record.job,
    )
