"""The API's jobs, on Ray's job server."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import ray
from ray.job_submission import JobStatus, JobSubmissionClient

from cluster.runtime import announcements
from cluster.service.job_command import job_command
from cluster.service.settings import ServiceSettings
from deployments.api.queue.jobs import Announcement, JobState
from deployments.ray_compat import job_client

T = TypeVar("T")

_TIMEOUT_S = 60


def on_this_node() -> dict[str, str]:
    return {"ray.io/node-id": ray.get_runtime_context().get_node_id()}


class RayJobs:
    def __init__(self, settings: ServiceSettings) -> None:
        self._settings = settings
        self._client: JobSubmissionClient = job_client(_TIMEOUT_S)
        # Drivers run beside the service, so the paths that it checks and reads are theirs too.
        self._node = on_this_node()

    def submit(self, job: str, task: str | None, options: Mapping[str, Any]) -> None:
        command = job_command(self._settings, task, options)
        self._client.submit_job(entrypoint=command, submission_id=job, entrypoint_label_selector=self._node)

    def state(self, job: str) -> JobState | None:
        details = _if_known(self._client.get_job_info, job)
        if details is None:
            return None
        return JobState(
            has_ended=details.status.is_terminal(),
            was_stopped=details.status == JobStatus.STOPPED,
            exit_code=details.driver_exit_code,
            message=details.message or "",
        )

    def stop(self, job: str) -> None:
        _if_known(self._client.stop_job, job)

    def log(self, job: str) -> str | None:
        try:
            return self._client.get_job_logs(job)
        except RuntimeError:  # The job server has answered: the job, or the node with its log, is gone.
            return None

    def announcements(self) -> list[Announcement]:
        return announcements.announcements()

    def forget(self, announcement: Announcement) -> None:
        announcements.forget(announcement)


def _if_known(ask: Callable[[str], T], job: str) -> T | None:
    try:
        return ask(job)
    except RuntimeError as error:
        if "status code 404" in str(error):
            return None
        raise
