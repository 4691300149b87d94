"""A connected cluster, its workers and its warm models. It prints nothing and handles no signal."""

import asyncio
import itertools
import threading
from collections.abc import Callable, Coroutine, Hashable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any, Self, TypeVar

from cluster.run import roles
from cluster.run.execution import Run, Share
from cluster.run.holdings import Holdings
from cluster.run.plan import Plan
from cluster.runtime.connect import ray_cluster
from cluster.sharding.metrics import RunMetrics
from cluster.sharding.workers import Crew
from evalfleet.calls.serving import Connector, OnCluster
from evalfleet.errors import Halt
from evalfleet.system.log import say

T = TypeVar("T")


class Session:
    """Executes plans, several at once. Ray is joined or started when the first of them needs it."""

    def __init__(self, on_cluster: Callable[[object], None] = lambda _: None) -> None:
        """`on_cluster` is called once Ray is there."""
        self._on_cluster = on_cluster
        self._holdings = Holdings()
        self._kept = ExitStack()
        self._runs: set[Run] = set()
        self._turns = itertools.count()
        self._metrics: dict[str, RunMetrics] = {}
        self.say_once = cache(say)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self, plan: Plan, share: Share | None = None) -> Run:
        run = Run(plan, self, next(self._turns), share)
        self._runs.add(run)
        run.outcome.add_done_callback(lambda _: self._runs.discard(run))
        return run

    def close(self) -> None:
        """Runs that are still live are stopped, and store what they have."""
        live = list(self._runs)
        for run in live:
            run.stop(Halt("Interrupted."))
        wait([run.outcome for run in live])
        self._kept.close()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def on_loop(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def call_soon(self, callback: Callable[[], None]) -> None:
        self._loop.call_soon_threadsafe(callback)

    def cluster(self) -> Future[None]:
        joined = self._kept.enter_context(self._holdings.hold("cluster", lambda _: ray_cluster()))
        joined.add_done_callback(self._on_cluster)
        return joined

    def model(
        self, role: roles.Role, run_id: str, keep_warm: bool
    ) -> AbstractContextManager[Future[Connector]]:
        """Runs share a served model's replicas. At an outside API they take turns, each under its own id."""
        key = repr(role), None if isinstance(role.choice, OnCluster) else run_id
        return self._holdings.hold(key, lambda released: roles.provide(role, run_id, released, keep_warm))

    def crew(self, key: Hashable, in_flight: int, is_local: bool) -> AbstractContextManager[Future[Crew]]:
        """Runs that give one key share its slots."""

        @contextmanager
        def hire(_: object) -> Iterator[Crew]:
            from cluster.sharding.ray_tasks import ray_crew

            crew = ray_crew(in_flight, on_this_machine=is_local)
            yield crew
            self.on_loop(crew.dismiss()).result()

        return self._holdings.hold(("crew", key, in_flight, is_local), hire)

    def metrics(self, task: str) -> RunMetrics:
        """Prometheus tells a process's series apart by task alone."""
        return self._metrics.setdefault(task, RunMetrics())
