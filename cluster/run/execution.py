"""One run, from its plan to its summary."""

import uuid
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from cluster.run import preflight, roles
from cluster.run.holdings import in_thread
from cluster.run.plan import Plan
from cluster.run.results_location import place_of
from cluster.runtime.announcements import announce
from cluster.sharding.backlog import Backlog
from cluster.sharding.channel import Address
from cluster.sharding.dispatcher import Dispatcher
from cluster.sharding.messages import Briefing, ModelNeeded
from cluster.sharding.recorder import Recorder
from cluster.sharding.shard import serve_driver
from cluster.sharding.slots import Capacity
from evalfleet.analysis.summary import summarize
from evalfleet.calls.serving import Connector
from evalfleet.errors import BadInput, Halt
from evalfleet.store.schema import schema_with
from evalfleet.store.spec import Progress
from evalfleet.store.writer import RunWriter, hold_run
from evalfleet.system.log import say
from evalfleet.task import Task

if TYPE_CHECKING:
    from cluster.run.session import Session

T = TypeVar("T")

_STOP_GRACE_S = 1.0
"""`ray job stop` follows its SIGTERM with SIGKILL after 3 seconds."""
_LOCAL_SLOTS = 256


@dataclass(frozen=True)
class Outcome:
    location: str
    summary: dict[str, Any] | None
    """None if the run could not be opened, or the store failed."""
    cause: Halt | BadInput | None


class Run:
    """Executes on a thread of its own. Any thread may read `progress`, call `stop` and wait for `outcome`."""

    def __init__(self, plan: Plan, session: "Session", turn: int) -> None:
        self.plan = plan
        self.progress: Progress | None = None
        """None until its samples are being dealt out."""
        self._session = session
        self._turn = turn
        self._id = uuid.uuid4().hex
        self._stopped: Future[Halt] = Future()
        self._folder, self._source = place_of(plan)
        self.outcome = in_thread(self._execute)

    def stop(self, cause: Halt) -> None:
        with suppress(InvalidStateError):
            self._stopped.set_result(cause)

    def _execute(self) -> Outcome:
        try:
            try:
                return self._attempt(with_models=False)
            except ModelNeeded:
                return self._attempt(with_models=True)
        except (Halt, BadInput) as cause:
            return Outcome(self._folder.location, None, cause)

    def _attempt(self, *, with_models: bool) -> Outcome:
        """Stored generations are graded without the models that made them, unless `score` calls one."""
        plan, spec = self.plan, self.plan.spec
        with (
            hold_run(self._folder, spec, schema_with(plan.columns), say, plan.grows_from) as writer,
            ExitStack() as held,
        ):
            recorder = Recorder(writer, plan.task.options.max_cost, self._session.metrics(spec.task))
            self._stopped.add_done_callback(lambda _: recorder.hurry())
            if "judge" in plan.roles and writer.outdating:
                self._try_judge(writer, recorder, held)
            writer.prepare(self._source)
            for note in spec.notes:
                self._session.say_once(f"Note: {note}")
            backlog = Backlog(plan.samples, spec.repeats, writer, generate=plan.source is None)
            stored = len(writer.finished) + backlog.to_grade
            already = f", {stored} already stored" if stored else ""
            say(f"{spec.total} samples{already}, in {self._folder.location}")
            try:
                with_models = with_models or backlog.to_generate > 0
                cause = self._work(backlog, recorder, held, with_models) if backlog else None
            except (Halt, BadInput) as error:
                cause = error
            if isinstance(cause, ModelNeeded):
                raise BadInput(str(cause)) if plan.source else cause
            return self._close(writer, recorder, cause)

    def _try_judge(self, writer: RunWriter, recorder: Recorder, held: ExitStack) -> None:
        try:
            judge = self._provide({"judge": self.plan.roles["judge"]}, held)["judge"]
            trial = self._session.on_loop(preflight.try_judge(judge, self.plan.grading, writer, recorder))
            held.callback(trial.cancel)
            self._wait(trial)
        except Halt as cause:
            raise Halt(f"{cause}\nThe stored verdicts are kept until the new judge answers.") from None

    def _work(
        self, backlog: Backlog, recorder: Recorder, held: ExitStack, with_models: bool
    ) -> Halt | BadInput | None:
        plan, task = self.plan, self.plan.task
        needed = {name: role for name, role in plan.roles.items() if with_models or name == "judge"}
        if with_models:
            self._wait(in_thread(partial(preflight.check_models, plan)))
        absent = [name for name in plan.spec.models if name not in needed]
        if not needed and type(task).score is Task.score:
            # Rules alone need no cluster.
            briefing = Briefing(task, {}, absent, plan.grading, self._turn)

            async def launch(driver: Address, number: int, _: int) -> None:
                await serve_driver(briefing, driver, number, Capacity(_LOCAL_SLOTS))

            dispatcher = Dispatcher(backlog, recorder, "127.0.0.1", launch, [_LOCAL_SLOTS])
            return self._dispatch(dispatcher, recorder)

        connectors = self._provide(needed, held)
        from cluster.sharding.ray_tasks import pickled

        orders = pickled(Briefing(task, connectors, absent, plan.grading, self._turn))
        is_local = any(map(roles.is_on_loopback, needed.values()))
        crew = self._wait(
            held.enter_context(self._session.crew(self._id, task.options.in_flight(), is_local))
        )
        exporting = self._session.on_loop(recorder.metrics.keep_exporting(plan.spec.task))
        held.callback(exporting.cancel)
        dispatcher = Dispatcher(backlog, recorder, crew.host, partial(crew.run_shard, orders), crew.slots)
        return self._dispatch(dispatcher, recorder)

    def _provide(self, needed: Mapping[str, roles.Role], held: ExitStack) -> dict[str, Connector]:
        for name, role in needed.items():
            likelihood = name == "model" and self.plan.task._needs_likelihoods()
            self._wait(
                in_thread(partial(roles.check_reachable, role, self._session.say_once, likelihood=likelihood))
            )
        self._wait(self._session.cluster())
        if self.plan.source is None:
            announce(self.plan.task, self._folder.location)
        preflight.check_gpus(needed)
        # A judge that a sweep's runs share comes first, or the models under test could take its GPUs.
        return {
            name: self._wait(held.enter_context(self._session.model(role, self._id)))
            for name, role in sorted(needed.items(), key=lambda pair: pair[0] == "model")
        }

    def _dispatch(self, dispatcher: Dispatcher, recorder: Recorder) -> Halt | BadInput | None:
        self.progress = recorder.progress
        dispatching = self._session.on_loop(dispatcher.run())
        try:
            self._wait(dispatching)
        except Halt as cause:
            self._session.call_soon(partial(dispatcher.stop, cause, _STOP_GRACE_S))
            dispatching.result()
        return dispatcher.cause

    def _wait(self, future: Future[T]) -> T:
        """Raises the cause of a stop that comes first."""
        either: list[Future[Any]] = [future, self._stopped]
        wait(either, return_when=FIRST_COMPLETED)
        if not future.done():
            raise self._stopped.result()
        return future.result()

    def _close(self, writer: RunWriter, recorder: Recorder, cause: Halt | BadInput | None) -> Outcome:
        progress, location = recorder.progress, self._folder.location
        whole = progress.ok + progress.ungraded - recorder.failed_verdicts == writer.spec.total
        if not (cause or whole or recorder.failed_verdicts) and self.plan.source:
            cause = Halt(f"{self.plan.source.location} is incomplete. Resume it, then rescore it again.")
        cause = None if whole and recorder.has_stored_everything else cause or recorder.why_incomplete()
        progress.cause = str(cause) if cause else None
        try:
            if (spec := self.plan.after_running(writer.spec)) != writer.spec:
                writer.write_spec(spec)
            writer.write_progress(progress)
            # Compacting a large run takes longer than a stopped one has.
            if not recorder.is_hurried:
                writer.tidy()
                if figures := self.plan.task._figures(writer.scored_rows()):
                    progress.figures = figures
                    writer.write_progress(progress)
            summary = summarize(self._folder, writer.spec, progress, "incomplete" if cause else "complete")
            writer.write_summary(summary)
        except (OSError, Halt) as error:
            return Outcome(location, None, cause or Halt(f"Cannot write to {location}: {error}"))
        return Outcome(location, summary, cause)
