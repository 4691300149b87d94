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
from deployments.models.apps import APP_PREFIX, DEPLOYMENT, ModelApp, gpus_held, model_apps
from deployments.models.lanes import LaneRouter, ReplicaConnector
from deployments.models.placement import most_free_gpus, place, possible_nodes, room_by_node
from deployments.models.replica import ModelReplica
from deployments.serve_apps import deploy_if_absent, failure_message, serve_lock
from evalfleet.analysis.figures import count_of
from evalfleet.calls.serving import OnCluster
from evalfleet.errors import BadInput, Halt
from evalfleet.system.digests import digest

_KEEP_WARM_S = 600
_SLOW_START_S = 20
"""A replica that has taken the last GPU looks, until it starts, like one that other work keeps out."""


@contextmanager
def use_model(
    choice: OnCluster, identity: dict[str, Any], say: Callable[[str], None]
) -> Iterator[ReplicaConnector]:
    use = _ModelUse(choice, identity, say)
    released = threading.Event()
    keeper = threading.Thread(target=use.keep, args=(released,), daemon=True)
    try:
        with serve_lock():
            use.claim.renew()
            keeper.start()
            use.deploy()
        yield ReplicaConnector(use.name, use.wait_until_ready(), choice.request_timeout)
    finally:
        released.set()
        with suppress(Exception):
            keeper.join(timeout=2)
            use.release()


def _engine_starter() -> str | None:
    """Tests and benchmarks put a simulated engine here, as `module:function`."""
    return os.environ.get("_EVALFLEET_START_ENGINE")


class _ModelUse:
    def __init__(self, choice: OnCluster, identity: dict[str, Any], say: Callable[[str], None]) -> None:
        self._choice, self._placement = place(choice, possible_nodes())
        shared = replace(self._choice, replicas=1, request_timeout=0)
        self.name = APP_PREFIX + digest([asdict(shared), identity, _engine_starter()])
        self.claim = claims.OwnClaim(self.name, choice.name)
        self._files = identity.get("files")
        self._say = say
        self._had_room = time.monotonic()
        self._is_starved = False

    def deploy(self) -> None:
        choice, (own, others) = self._choice, self._look()
        if own.is_gone and not self._placement.gpus:
            # Ray does not count a CPU replica's memory, so it would never make room by itself.
            for name, other in others.items():
                if not other.gpus_per_replica and claims.idle_seconds(name) is not None:
                    claims.retire(name)
        if own.running and not own.is_gone:
            self._say(f"Using the running replicas of {choice.name}.")
        else:
            self._say(f"Loading {choice.name} on {count_of(choice.replicas, f'{choice.engine} replica')}.")
        deploy_if_absent(self.name, self._application())
        if not own.is_gone and own.wanted < choice.replicas:
            # Deploying again would restart the replicas that another run is using.
            scale = _get_global_client()._controller.update_deployment_replicas  # type: ignore[union-attr]
            ray.get(scale.remote(DeploymentID(DEPLOYMENT, self.name), choice.replicas))

    def wait_until_ready(self) -> int:
        """Until every replica runs, or those that can. Returns how many there are meant to be."""
        while not (own := self._look()[0]).is_gone:
            placed = own.replicas_by_node.total()
            if own.running >= self._choice.replicas or (self._is_starved and own.running >= max(placed, 1)):
                return own.wanted
            time.sleep(0.1)
        _, is_bad_input, cause = failure_message(own.details).rpartition(f"{BadInput.__name__}: ")
        raise (BadInput if is_bad_input else Halt)(f"{self._choice.name} did not load: {cause}")

    def keep(self, released: threading.Event) -> None:
        """Renews the claim, and finds GPUs for replicas that have none, for as long as the run lasts."""
        while not released.wait(claims.RENEW_EVERY_S):
            # If Ray itself is failing, the run finds out by its own calls.
            with suppress(Exception):
                self.claim.renew()
                if self._placement.gpus:
                    self._find_gpus()

    def release(self) -> None:
        self.claim.renew(released=True)
        # With no replica running, nothing would ever notice that it is idle.
        if not self._look()[0].running:
            claims.retire_if_idle(self.name)

    def _look(self) -> tuple[ModelApp, dict[str, ModelApp]]:
        apps = model_apps()
        own = apps.pop(self.name, ModelApp({}))
        return own, {name: app for name, app in apps.items() if not app.is_gone}

    def _find_gpus(self) -> None:
        own, others = self._look()
        wanted, placement = self._choice.replicas, self._placement
        suitable = room_by_node(placement, {})
        is_short = own.replicas_by_node.total() < wanted
        if not is_short or most_free_gpus(suitable) >= placement.gpus:
            self._had_room = time.monotonic()
        is_crowded = is_short and sum(room_by_node(placement, gpus_held(others.values())).values()) < wanted
        if not is_crowded and time.monotonic() - self._had_room < _SLOW_START_S:
            return
        in_the_way = [
            name
            for name, other in others.items()
            if other.gpus_per_replica and other.replicas_by_node.keys() & suitable
        ]
        if claims.retire_longest_idle(in_the_way):
            self._had_room = time.monotonic()
        elif not self._is_starved:
            self._is_starved = True
            self._say(f"Replicas of {self._choice.name} are waiting for GPUs to come free or join.")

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
            request_router_config=RequestRouterConfig(request_router_class=LaneRouter),  # type: ignore[arg-type]
        )(ModelReplica)
        keep_warm_s = float(os.environ.get("EVALFLEET_KEEP_WARM_S", _KEEP_WARM_S))
        start = pkgutil.resolve_name(starter) if starter else start_engine
        return deployment.bind(self._choice, self._files, start, keep_warm_s)
