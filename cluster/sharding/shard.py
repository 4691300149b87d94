"""One Ray task: an event loop with many samples in flight."""

import asyncio
import pickle
import platform
import resource
import time
import traceback
from collections.abc import Coroutine
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from cluster.sharding.channel import Address, Channel, dial
from cluster.sharding.messages import Briefing, Grant, Job, Stop
from cluster.sharding.uplink import Uplink
from evalfleet.calls.ledger import Metered
from evalfleet.errors import BadInput, Halt, ModelError, describe
from evalfleet.grading import Grader
from evalfleet.models import derive_seed
from evalfleet.store import records
from evalfleet.store.records import Record
from evalfleet.system.garbage import collect_seldom
from evalfleet.task import Context, Sample, Solution
from judge.assembly import grader_for

_VERDICTS_IN_FLIGHT = 256


def run_shard(pickled_briefing: bytes, driver: Address, number: int, slots: int) -> None:
    collect_seldom()
    try:
        briefing = pickle.loads(pickled_briefing)
    except ImportError as error:
        raise BadInput(
            f"A worker on {platform.node()} cannot load the task: {error}. Install it on every node, "
            "or run it from its own folder as `evalfleet run module:Task`."
        ) from None
    # Each slot holds a connection, and the usual soft limit is 1,024 files.
    with suppress(ValueError, OSError):
        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    asyncio.run(serve_driver(briefing, driver, number, slots))


async def serve_driver(briefing: Briefing, driver: Address, number: int, slots: int) -> None:
    task = briefing.task
    channel = await dial(driver)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(channel.close)
        uplink = Uplink(channel, has_budget=task.options.max_cost is not None)
        uplink.models = {
            role: Metered(await stack.enter_async_context(connector.connect(uplink)))
            for role, connector in briefing.connectors.items()
        }
        grader = grader_for(
            task.grader_name(), uplink.models.get("judge"), briefing.rubric, task.options.judge_max_tokens
        )
        channel.send(number)
        await Shard(briefing, grader, uplink, slots).follow(channel)
        uplink.send()


class Shard:
    def __init__(self, briefing: Briefing, grader: Grader, uplink: Uplink, slots: int) -> None:
        self._task = briefing.task
        self._sampling = briefing.task.sampling()
        self._grader = grader
        self._uplink = uplink
        self._slots = asyncio.Semaphore(slots)
        self._verdict_slots = asyncio.Semaphore(max(slots, _VERDICTS_IN_FLIGHT))
        self._running: set[asyncio.Task[None]] = set()
        self._stopping = False
        self._leave = asyncio.Event()

    async def follow(self, channel: Channel) -> None:
        """Does what the driver says, until it has said to stop or is gone."""
        listening = asyncio.create_task(self._listen(channel))
        await self._leave.wait()
        unfinished = [listening, *self._running]
        for running in unfinished:
            running.cancel()
        await asyncio.wait(unfinished)

    async def _listen(self, channel: Channel) -> None:
        try:
            while (order := await channel.receive()) is not None:
                if isinstance(order, Grant):
                    self._uplink.on_grant(order)
                elif isinstance(order, Stop):
                    self._stopping = True
                    asyncio.get_running_loop().call_later(
                        order.grace_s if self._running else 0, self._leave.set
                    )
                else:
                    for job in order:
                        self._spawn(self._work(job))
        finally:
            self._leave.set()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        running = asyncio.create_task(work)
        self._running.add(running)
        running.add_done_callback(self._forget)

    def _forget(self, running: asyncio.Task[None]) -> None:
        self._running.remove(running)
        if not running.cancelled() and (error := running.exception()):
            self._stopping = True
            self._uplink.halt(error if isinstance(error, Halt | BadInput) else Halt(_cause(error)))
        if self._stopping and not self._running:
            self._leave.set()

    async def _work(self, job: Job) -> None:
        async with self._slots:
            previous: Solution | None = None
            failed_before: str | None = None
            for sample in job.samples:
                if self._stopping:
                    return
                context = self._context(sample, job.repeat, previous)
                record, solution = job.stored.get(sample.id), None
                if record is None:
                    record, solution = await self._solve(sample, job.repeat, context, failed_before)
                    self._uplink.store(record)
                if record.get("status") == "error":
                    failed_before = failed_before or sample.id
                    continue
                previous = solution or records.solution_of(record, self._task, sample)
                if not record.get("status"):
                    self._spawn(self._score(sample, previous, context, record))
        self._uplink.free_slot()

    def _context(self, sample: Sample, repeat: int, previous: Solution | None) -> Context:
        sampling = replace(self._sampling, seed=derive_seed(self._sampling.seed, sample.id, repeat))
        return Context(models=self._uplink.models, grader=self._grader, sampling=sampling, previous=previous)

    async def _solve(
        self, sample: Sample, repeat: int, context: Context, failed_before: str | None
    ) -> tuple[Record, Solution | None]:
        if failed_before and self._task.needs_previous(sample):
            return records.failed(sample, repeat, "Held back: an earlier sample of its group failed."), None
        started = time.perf_counter()
        try:
            solution = await self._task.solve(sample, context)
            self._check_declared(solution.columns)
            return records.generated(sample, repeat, solution, time.perf_counter() - started), solution
        except (Halt, BadInput):
            raise
        except Exception as error:
            return records.failed(sample, repeat, _cause(error)), None

    async def _score(self, sample: Sample, solution: Solution, context: Context, record: Record) -> None:
        async with self._verdict_slots:
            if self._stopping and "judge" in context.models:
                return
            try:
                verdict = await self._task.score(sample, solution, context)
                self._check_declared(verdict.columns)
            except (Halt, BadInput):
                raise
            except Exception as error:
                verdict = records.failed_verdict(_cause(error))
        self._uplink.store(records.graded(record, verdict))

    def _check_declared(self, columns: dict[str, Any]) -> None:
        for name in columns:
            if name not in self._task.columns:
                raise BadInput(
                    f"The column {name!r} would not be stored. Declare it in the task's `columns`."
                )


def _cause(error: BaseException) -> str:
    """With its place in the code, if it is a bug and not a failed call."""
    if isinstance(error, ModelError):
        return describe(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{describe(error)} ({Path(frame.filename).name}, line {frame.lineno})"
