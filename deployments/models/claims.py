"""A run's claim on a model, and retiring the models that no run claims."""

import uuid
from collections.abc import Iterable
from typing import Any

import ray

from deployments.models.ledger import Ledger, Use
from deployments.ray_compat import ON_HEAD, start_deleting
from deployments.serve_apps import serve_lock

_NAME, _NAMESPACE = "model-claims", "evalfleet"


class Claim:
    """It lapses if its run is killed or falls silent."""

    def __init__(self, app: str, model: str, environment: dict[str, str]) -> None:
        self._app, self._id, self._model, self._environment = app, uuid.uuid4().hex, model, environment

    def renew(self) -> bool:
        """False if it was not held until now."""
        return bool(ray.get(_ledger().renew.remote(self._app, self._id, self._model, self._environment)))

    def release(self) -> None:
        ray.get(_ledger().release.remote(self._app, self._id))


def uses() -> dict[str, Use]:
    return dict(ray.get(_ledger().uses.remote()))


def environment_of(app: str) -> dict[str, str]:
    return dict(ray.get(_ledger().environment.remote(app)))


def idle_seconds(app: str) -> float | None:
    """None while a run uses it."""
    seconds: float | None = ray.get(_ledger().idle_seconds.remote(app))
    return seconds


def retire_if_idle(app: str, for_seconds: float = 0) -> bool:
    """Gives the application's GPUs back. The lock keeps a run from claiming it meanwhile."""
    if not _is_idle(app, for_seconds):
        return False
    with serve_lock():
        if not _is_idle(app, for_seconds):
            return False
        retire(app)
    return True


def retire_longest_idle(apps: Iterable[str]) -> bool:
    idle = {app: seconds for app in apps if (seconds := idle_seconds(app)) is not None}
    return bool(idle) and retire_if_idle(max(idle, key=idle.__getitem__))


def retire(app: str) -> None:
    """Under `serve_lock`."""
    ray.get(_ledger().forget.remote(app))
    start_deleting(app)


def _is_idle(app: str, for_seconds: float) -> bool:
    return (idle := idle_seconds(app)) is not None and idle >= for_seconds


def _ledger() -> Any:
    actor = ray.remote(num_cpus=0, resources=ON_HEAD, max_restarts=-1, max_task_retries=-1)(Ledger)
    return actor.options(name=_NAME, namespace=_NAMESPACE, lifetime="detached", get_if_exists=True).remote()
