"""Each driver leaves word of its run in Ray's key-value store, where the service and `status` find it."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from deployments.api.queue.jobs import Announcement
from evalfleet.system.digests import digest
from evalfleet.task import Task

_NAMESPACE = b"evalfleet-runs"


def announce(task: Task[Any], location: str) -> None:
    from ray.experimental import internal_kv

    job_config = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR") or "{}")
    announcement = Announcement(
        location=location,
        task=task.name,
        task_class=f"{type(task).__module__}:{type(task).__qualname__}",
        options=task.options.model_dump(mode="json", exclude_unset=True, exclude_none=True),
        working_dir=str(Path.cwd()),
        job=(job_config.get("metadata") or {}).get("job_submission_id"),
    )
    internal_kv._internal_kv_put(digest(location), json.dumps(asdict(announcement)), namespace=_NAMESPACE)


def announcements() -> list[Announcement]:
    from ray.experimental import internal_kv

    keys = internal_kv._internal_kv_list("", namespace=_NAMESPACE)
    values = (internal_kv._internal_kv_get(key, namespace=_NAMESPACE) for key in keys)
    return [Announcement(**json.loads(value)) for value in values if value]


def forget(announcement: Announcement) -> None:
    from ray.experimental import internal_kv

    internal_kv._internal_kv_del(digest(announcement.location), namespace=_NAMESPACE)
