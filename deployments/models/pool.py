"""Runs that ask for the same model share its replicas, and idle ones make way for a model that waits."""

import os
import pkgutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from typing import Any

import ray
from ray import serve
from ray.serve._private.common import DeploymentID
from ray.serve.config import RequestRouterConfig
from ray.serve.context import _get_global_client

from deployments.engines import start_engine
from deployments.models import claims
from deployments.models.lanes import LaneRouter, ReplicaConnector
from deployments.models.placement import has_room_for, nodes_that_suit, place, possible_nodes
from deployments.models.replica import ModelReplica
from deployments.serve_apps import applications, deploy_if_absent, failure_message, serve_lock
from evalfleet.errors import BadInput, Halt
from evalfleet.serving import OnCluster
from evalfleet.spec import digest

APP_PREFIX = "evalfleet-model-"
DEPLOYMENT = "model"
_KEEP_WARM_S = 600
_STARVED_AFTER_S = 4
"""A replica that has just taken the last GPU looks unplaced until its process has started."""


@contextmanager
def use_model(
    choice: OnCluster, identity: dict[str, Any], say: Callable[[str], None]
) -> Iterator[ReplicaConnector]:
    app = _ModelApp(choice, identity, say)
    released = threading.Event()
    keeper = threading.Thread(target=app.keep, args=(released,), daemon=True)
    try:
        with serve_lock():
            app.claim.renew()
            keeper.start()
            app.deploy()
        yield ReplicaConnector(app.name, app.wait_until_ready(), choice.request_timeout)
    finally:
        released.set()
        with suppress(Exception):
            keeper.join(timeout=2)
            app.release()


def _engine_starter() -> str | None:
    """Tests and benchmarks put a simulated engine here, as `module:function`."""
    return os.environ.get("_EVALFLEET_START_ENGINE")


def replicas_of(details: dict[str, Any]) -> list[dict[str, Any]]:
    replicas = details.get("deployments", {}).get(DEPLOYMENT, {}).get("replicas", [])
    return [replica for replica in replicas if replica["state"] != "STOPPING"]


class _ModelApp:
    def __init__(self, choice: OnCluster, identity: dict[str, Any], say: Callable[[str], None]) -> None:
        self._choice, self._placement = place(choice, possible_nodes())
        shared = replace(self._choice, replicas=1, request_timeout=0)
        self.name = APP_PREFIX + digest([asdict(shared), identity, _engine_starter()])
        self.claim = claims.OwnClaim(self.name, choice.name)
        self._files = identity.get("files")
        self._say = say
        self._is_starved = False

    def deploy(self) -> None:
        choice, apps = self._choice, applications()
        if self.name not in apps and not self._placement.gpus:
            # Ray does not count a CPU replica's memory, so it would never make room by itself.
            for name, details in self._others(apps).items():
                if not self._gpus_of(details) and claims.idle_seconds(name) is not None:
                    serve.delete(name, _blocking=False)
        deploy_if_absent(self.name, self._application())
        if apps.get(self.name, {}).get("status") == "RUNNING":
            self._say(f"Using the running replicas of {choice.name}.")
        else:
            self._say(f"Loading {choice.name} on {choice.replicas} {choice.engine} replica(s).")
        if 0 < self._target(applications().get(self.name, {})) < choice.replicas:
            # Deploying again would restart the replicas that another run is using.
            controller = _get_global_client()._controller  # type: ignore[union-attr]
            ray.get(
                controller.update_deployment_replicas.remote(
                    DeploymentID(DEPLOYMENT, self.name), choice.replicas
                )
            )

    def wait_until_ready(self) -> int:
        """Until every replica runs, or those that can. Returns how many there are meant to be."""
        while True:
            details = applications().get(self.name, {})
            if details.get("status", "DELETING") in ("DEPLOY_FAILED", "DELETING"):
                cause = failure_message(details)
                kind = BadInput if f"{BadInput.__name__}: " in cause else Halt
                raise kind(f"{self._choice.name} did not load: {cause.split(f'{BadInput.__name__}: ')[-1]}")
            running = sum(replica["state"] == "RUNNING" for replica in replicas_of(details))
            if running >= self._choice.replicas or (running and self._is_starved):
                return self._target(details)
            time.sleep(0.1)

    def keep(self, released: threading.Event) -> None:
        """Renews the claim, and finds GPUs for replicas that have none, for as long as the run lasts."""
        had_room = time.monotonic()
        while not released.wait(claims.RENEW_EVERY_S):
            # If Ray itself is failing, the run finds out by its own calls.
            with suppress(Exception):
                self.claim.renew()
                if not self._lacks_gpus():
                    had_room = time.monotonic()
                elif time.monotonic() - had_room > _STARVED_AFTER_S:
                    if self._evict_one():
                        had_room = time.monotonic()
                    elif not self._is_starved:
                        self._is_starved = True
                        self._say(
                            f"Replicas of {self._choice.name} are waiting for GPUs to come free or join."
                        )

    def release(self) -> None:
        self.claim.renew(released=True)
        # With no replica running, nothing would ever notice that it is idle.
        if not any(
            replica["state"] == "RUNNING" for replica in replicas_of(applications().get(self.name, {}))
        ):
            claims.retire_if_idle(self.name)

    def _lacks_gpus(self) -> bool:
        if not self._placement.gpus or has_room_for(self._placement):
            return False
        replicas = replicas_of(applications().get(self.name, {}))
        return sum(bool(replica.get("node_id")) for replica in replicas) < self._choice.replicas

    def _evict_one(self) -> bool:
        """Retires the model that has been idle longest on a node that would do."""
        suitable = {node["NodeID"] for node in nodes_that_suit(self._placement)}
        idle = {
            name: seconds
            for name, details in self._others(applications()).items()
            if self._gpus_of(details)
            and any(replica.get("node_id") in suitable for replica in replicas_of(details))
            and (seconds := claims.idle_seconds(name)) is not None
        }
        return bool(idle) and claims.retire_if_idle(max(idle, key=idle.__getitem__))

    def _others(self, apps: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        return {
            name: details
            for name, details in apps.items()
            if name.startswith(APP_PREFIX) and name != self.name
        }

    @staticmethod
    def _gpus_of(details: dict[str, Any]) -> float:
        config = details["deployments"].get(DEPLOYMENT, {}).get("deployment_config", {})
        return float(config.get("ray_actor_options", {}).get("num_gpus") or 0)

    @staticmethod
    def _target(details: dict[str, Any]) -> int:
        return int(details.get("deployments", {}).get(DEPLOYMENT, {}).get("target_num_replicas", 0))

    def _application(self) -> serve.Application:
        starter = _engine_starter()
        deployment = serve.deployment(
            name=DEPLOYMENT,
            num_replicas=self._choice.replicas,
            ray_actor_options=self._placement.actor_options(),
            # The engine has its own queue, and is starved if Serve holds calls back.
            max_ongoing_requests=100_000,
            max_constructor_retry_count=2,
            health_check_period_s=1,
            health_check_timeout_s=120,
            graceful_shutdown_wait_loop_s=0.1,
            graceful_shutdown_timeout_s=5,
            request_router_config=RequestRouterConfig(request_router_class=LaneRouter),
        )(ModelReplica)
        keep_warm_s = float(os.environ.get("EVALFLEET_KEEP_WARM_S", _KEEP_WARM_S))
        start = pkgutil.resolve_name(starter) if starter else start_engine
        return deployment.bind(self._choice, self._files, start, keep_warm_s)
