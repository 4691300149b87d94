"""The parts of the service, put together, and the thread that drives its scheduler."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from deployments.api.queue.adoption import adopt_stored
from deployments.api.queue.catalogue import Catalogue
from deployments.api.queue.guard import Guard
from deployments.api.queue.jobs import Jobs
from deployments.api.queue.logs import Logs
from deployments.api.queue.run_queue import RunQueue
from deployments.api.queue.scheduler import Scheduler
from deployments.api.queue.snapshots import Snapshots
from evalfleet.store.folder import Folder

_STEP_EVERY_S = 0.5


class Service:
    def __init__(self, results: Folder, guard: Guard, jobs: Jobs, max_running: int, max_queued: int) -> None:
        self.tasks = guard.tasks
        self.catalogue = Catalogue(results)
        self.snapshots = Snapshots(self.catalogue)
        self.logs = Logs(results, jobs)
        self.queue = RunQueue(self.catalogue, guard, max_queued)
        self.scheduler = Scheduler(self.catalogue, guard, jobs, self.logs, max_running)
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._keep_scheduling, name="scheduler", daemon=True)
        adopt_stored(self.catalogue)

    @contextmanager
    def scheduling(self) -> Iterator[None]:
        self._thread.start()
        try:
            yield
        finally:
            self._stop()

    def wind_down(self) -> None:
        self._stop()
        self.scheduler.wind_down()

    def _stop(self) -> None:
        self._stopped.set()
        self._thread.join(timeout=10)

    def _keep_scheduling(self) -> None:
        while not self._stopped.is_set():
            self.scheduler.step()
            self._stopped.wait(_STEP_EVERY_S)
