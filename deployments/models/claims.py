"""Which runs use which model, kept in Ray's own key-value store so that no process has to own it."""

import json
import time
import uuid
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from ray import serve
from ray.experimental import internal_kv

from deployments.serve_apps import KV_NAMESPACE, serve_lock

RENEW_EVERY_S = 1.0
_LAPSES_AFTER_S = 15.0


@dataclass
class Claim:
    model: str
    seen: float
    released: bool

    def is_live(self) -> bool:
        return not self.released and time.time() - self.seen < _LAPSES_AFTER_S


class OwnClaim:
    """A run's claim on an application. If the run is killed, it lapses."""

    def __init__(self, app: str, model: str) -> None:
        self._key = _prefix(app) + uuid.uuid4().hex.encode()
        self._model = model

    def renew(self, *, released: bool = False) -> None:
        claim = Claim(self._model, time.time(), released)
        internal_kv._internal_kv_put(self._key, json.dumps(asdict(claim)), namespace=KV_NAMESPACE)


def claims_on(app: str) -> list[Claim]:
    keys = internal_kv._internal_kv_list(_prefix(app), namespace=KV_NAMESPACE)
    values = (internal_kv._internal_kv_get(key, namespace=KV_NAMESPACE) for key in keys)
    return [Claim(**json.loads(value)) for value in values if value]


def idle_seconds(app: str) -> float | None:
    """None while a run uses it."""
    claims = claims_on(app)
    if any(claim.is_live() for claim in claims):
        return None
    return time.time() - max((claim.seen for claim in claims), default=0)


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
    internal_kv._internal_kv_del(_prefix(app), del_by_prefix=True, namespace=KV_NAMESPACE)
    serve.delete(app, _blocking=False)


def _is_idle(app: str, for_seconds: float) -> bool:
    return (idle := idle_seconds(app)) is not None and idle >= for_seconds


def _prefix(app: str) -> bytes:
    return f"claims/{app}/".encode()
