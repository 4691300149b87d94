"""One run, from its plan to its summary."""

import asyncio
import signal
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from cluster.run import roles
from cluster.run.plan import Plan
from cluster.run.results_location import run_folder
from cluster.runtime.announcements import announce
from cluster.runtime.connect import ray_cluster
from cluster.sharding.backlog import Backlog
from cluster.sharding.dispatcher import Dispatcher
from cluster.sharding.messages import Briefing
from cluster.sharding.recorder import Recorder
from cluster.terminal.console import say
from cluster.terminal.progress_display import progress_display
from evalfleet.analysis.summary import summarize
from evalfleet.calls.serving import OnCluster
from evalfleet.errors import BadInput, Halt
from evalfleet.store.schema import schema_with
from evalfleet.store.writer import RunWriter, open_run
from evalfleet.task import Task

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SIGNAL_GRACE_S = 1.0
"""`ray job stop` follows its SIGTERM with SIGKILL after 3 seconds."""


@dataclass(frozen=True)
class Outcome:
    location: str
    summary: dict[str, Any] | None
    """None if the store failed too."""
    cause: Halt | BadInput | None


def execute(plan: Plan) -> Outcome:
    folder = run_folder(plan.task.options.output_dir, plan.spec)
    with _signals_interrupt(), open_run(folder, plan.spec, schema_with(plan.columns), say) as writer:
        for note in plan.spec.notes:
            say(f"Note: {note}")
        backlog = Backlog(plan.samples, plan.spec.repeats, writer)
        recorder = Recorder(writer, plan.task.options.max_cost)
        stored = plan.spec.total - backlog.to_generate
        say(
            f"{plan.spec.total} samples{f', {stored} already stored' if stored else ''}, in {folder.location}"
        )
        with ExitStack() as cluster:
            try:
                cause = _run_backlog(plan, backlog, recorder, cluster, folder.location) if backlog else None
            except (Halt, BadInput) as error:
                cause = error
            except KeyboardInterrupt:
                cause = Halt("Interrupted.")
            for number in _SIGNALS:
                signal.signal(number, signal.SIG_IGN)
            if not recorder.is_hurried:
                recorder.progress.figures = plan.task._figures(writer.scored_rows())
            return close_run(writer, recorder, cause)


def _run_backlog(
    plan: Plan, backlog: Backlog, recorder: Recorder, cluster: ExitStack, location: str
) -> Halt | BadInput | None:
    # Stored generations can be graded without the model that made them.
    only_grading = not backlog.to_generate and type(plan.task).score is Task.score
    needed = {name: role for name, role in plan.roles.items() if name == "judge" or not only_grading}
    for role in needed.values():
        roles.check_reachable(role)
    if not only_grading:
        _check_prompts_fit(plan)
    cluster.enter_context(ray_cluster())
    announce(plan.task, location)
    run_id = uuid.uuid4().hex
    connectors = {name: cluster.enter_context(roles.provide(role, run_id)) for name, role in needed.items()}
    return asyncio.run(_dispatch(plan, Briefing(plan.task, connectors, plan.rubric), backlog, recorder))


def _check_prompts_fit(plan: Plan) -> None:
    choice, task = plan.roles["model"].choice, plan.task
    if isinstance(choice, OnCluster) and type(task).solve is Task.solve:
        from evalfleet.data.weights import check_context

        check_context(choice, map(task.prompt, plan.samples), task.sampling().max_tokens)


async def _dispatch(
    plan: Plan, briefing: Briefing, backlog: Backlog, recorder: Recorder
) -> Halt | BadInput | None:
    from ray.util import get_node_ip_address

    from cluster.sharding.ray_tasks import RayLauncher, slots_per_shard

    with progress_display(recorder.progress, plan.spec.total) as show_progress:
        dispatcher = Dispatcher(backlog, recorder, lambda _: show_progress())

        def on_signal(number: signal.Signals) -> None:
            recorder.is_hurried = True
            dispatcher.stop(Halt(f"Stopped by {number.name}."), _SIGNAL_GRACE_S)

        for number in _SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
        slots = slots_per_shard(min(plan.task.options.in_flight(), len(backlog)))
        async with recorder.metrics.exported(plan.spec.task):
            await dispatcher.run(get_node_ip_address(), RayLauncher(briefing), slots)
    return dispatcher.cause


def close_run(writer: RunWriter, recorder: Recorder, cause: Halt | BadInput | None) -> Outcome:
    progress, location = recorder.progress, writer.folder.location
    whole = progress.ok + progress.ungraded - recorder.failed_verdicts == writer.spec.total
    cause = None if whole and recorder.has_stored_everything else cause or recorder.why_incomplete()
    progress.cause = str(cause) if cause else None
    try:
        writer.write_progress(progress)
        # Compacting a large run takes longer than a stopped one has.
        if not recorder.is_hurried:
            writer.tidy()
        summary = summarize(writer.folder, writer.spec, progress, "incomplete" if cause else "complete")
        writer.write_summary(summary)
    except (OSError, Halt) as error:
        return Outcome(location, None, cause or Halt(f"Cannot write to {location}: {error}"))
    return Outcome(location, summary, cause)


@contextmanager
def _signals_interrupt() -> Iterator[None]:
    """Until samples are in flight, SIGTERM ends the run as Ctrl-C does."""
    before = {number: signal.signal(number, signal.default_int_handler) for number in _SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
