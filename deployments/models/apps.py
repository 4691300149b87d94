"""The models that Serve holds, as it reports them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from deployments.ray_compat import applications
from deployments.serve_apps import is_gone

APP_PREFIX = "evalfleet-model-"
DEPLOYMENT = "model"


@dataclass(frozen=True)
class ModelApp:
    details: dict[str, Any]

    @property
    def is_gone(self) -> bool:
        return is_gone(self.details)

    @property
    def wanted(self) -> int:
        return int(self._deployment.get("target_num_replicas", 0))

    @property
    def running(self) -> int:
        return sum(replica["state"] == "RUNNING" for replica in self._replicas)

    @property
    def gpus_per_replica(self) -> float:
        options = self._deployment.get("deployment_config", {}).get("ray_actor_options", {})
        return float(options.get("num_gpus") or 0)

    @property
    def replicas_by_node(self) -> Counter[str]:
        """Those whose process has started, whether or not they have loaded the model."""
        return Counter(replica["node_id"] for replica in self._replicas if replica.get("node_id"))

    @property
    def loading_on(self) -> list[str]:
        """The address of each replica's node."""
        return [
            each["node_ip"] for each in self._replicas if each["state"] != "RUNNING" and each.get("node_ip")
        ]

    @property
    def failed_on(self) -> list[str]:
        return [replica["node_ip"] for replica in self._deployment.get("recent_dead_replicas", [])]

    @property
    def _deployment(self) -> dict[str, Any]:
        return dict(self.details.get("deployments", {}).get(DEPLOYMENT, {}))

    @property
    def _replicas(self) -> list[dict[str, Any]]:
        return [replica for replica in self._deployment.get("replicas", []) if replica["state"] != "STOPPING"]


def model_apps() -> dict[str, ModelApp]:
    return {
        name: ModelApp(details) for name, details in applications().items() if name.startswith(APP_PREFIX)
    }


def gpus_held(apps: Iterable[ModelApp]) -> dict[str, float]:
    """By node."""
    held: dict[str, float] = {}
    for app in apps:
        for node, replicas in app.replicas_by_node.items():
            held[node] = held.get(node, 0) + replicas * app.gpus_per_replica
    return held
