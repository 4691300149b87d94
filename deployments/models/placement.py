"""Which engine a model runs on and which GPUs it asks for, refusing what the cluster can never give."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import ray
import yaml

from evalfleet.calls.serving import OnCluster
from evalfleet.errors import BadInput

ACCELERATOR_LABEL = "ray.io/accelerator-type"
_LAUNCHER_CONFIG = "~/ray_bootstrap_config.yaml"


@dataclass(frozen=True)
class Node:
    gpus: float
    accelerator: str | None


@dataclass(frozen=True)
class Placement:
    gpus: float
    accelerators: tuple[str, ...]

    def replicas_on(self, node: Node) -> int:
        if self.accelerators and node.accelerator not in self.accelerators:
            return 0
        return int(node.gpus // self.gpus) if self.gpus >= 1 else int(node.gpus) * int(1 / self.gpus + 1e-9)

    def actor_options(self) -> dict[str, Any]:
        # No CPU is reserved: two replicas would deadlock a 2-core machine.
        options: dict[str, Any] = {"num_cpus": 0, "num_gpus": self.gpus}
        if self.accelerators:
            options["label_selector"] = {ACCELERATOR_LABEL: f"in({','.join(self.accelerators)})"}
        return options


def place(choice: OnCluster, nodes: Mapping[Node, int] | None) -> tuple[OnCluster, Placement]:
    """`nodes` counts every node that the cluster has or may get, or is None if that cannot be known."""
    if choice.gpus_per_replica and choice.tensor_parallel_size > 1:
        raise BadInput("Give either --gpus-per-replica or --tensor-parallel-size.")
    has_gpus = nodes is None or any(node.gpus for node in nodes)
    asks_for_gpus = bool(choice.accelerators or choice.gpus_per_replica or choice.tensor_parallel_size > 1)
    engine = choice.engine
    if engine == "auto":
        alone = nodes is not None and sum(nodes.values()) == 1
        lacks_vllm = alone and not find_spec("vllm") and find_spec("transformers")
        engine = "vllm" if (has_gpus or asks_for_gpus) and not lacks_vllm else "transformers"
    if engine == "transformers" and choice.tensor_parallel_size > 1:
        raise BadInput("--tensor-parallel-size needs --engine vllm.")
    on_gpus = has_gpus or asks_for_gpus or (engine == "vllm" and _vllm_needs_gpus())
    gpus = (choice.gpus_per_replica or choice.tensor_parallel_size) if on_gpus else 0
    placement = Placement(gpus, choice.accelerators)
    if gpus and nodes is not None:
        _check_fits(choice.replicas, placement, nodes)
    return replace(choice, engine=engine), placement


def possible_nodes() -> Counter[Node] | None:
    live = Counter(_node(node["Resources"], node["Labels"]) for node in ray.nodes() if node["Alive"])
    config = Path(_LAUNCHER_CONFIG).expanduser()
    launcher = (yaml.safe_load(config.read_text()) if config.exists() else None) or {}
    if node_types := launcher.get("available_node_types"):
        return live | _launchable(node_types, launcher.get("max_workers", 1))
    return None if "RAY_CLOUD_INSTANCE_ID" in os.environ else live  # KubeRay sets it, and may add any node.


def room_by_node(placement: Placement, held: Mapping[str, float]) -> dict[str, int]:
    """For each live node that suits, the replicas that fit beside the GPUs `held` there."""
    room = {}
    for live in ray.nodes():
        node = _node(live["Resources"], live["Labels"])
        if live["Alive"] and placement.replicas_on(node):
            left = node.gpus - held.get(live["NodeID"], 0)
            room[live["NodeID"]] = min(placement.replicas_on(node), int(left / placement.gpus + 1e-9))
    return room


def most_free_gpus(nodes: Iterable[str]) -> float:
    free = ray._private.state.available_resources_per_node()
    return max((free.get(node, {}).get("GPU", 0) for node in nodes), default=0)


def _node(resources: Mapping[str, float], labels: Mapping[str, str]) -> Node:
    types = (name.partition(":")[2] for name in resources if name.startswith("accelerator_type:"))
    return Node(resources.get("GPU", 0), labels.get(ACCELERATOR_LABEL) or next(types, None))


def _launchable(node_types: Mapping[str, Any], default_most: int) -> Counter[Node]:
    nodes: Counter[Node] = Counter()
    for node_type in node_types.values():
        node = _node(node_type.get("resources") or {}, node_type.get("labels") or {})
        nodes[node] += node_type.get("max_workers", default_most)
    return nodes


def _vllm_needs_gpus() -> bool:
    try:
        return "cpu" not in metadata.version("vllm")
    except metadata.PackageNotFoundError:
        return False


def _check_fits(replicas: int, placement: Placement, nodes: Mapping[Node, int]) -> None:
    room = sum(placement.replicas_on(node) * count for node, count in nodes.items())
    if room >= replicas:
        return
    kind = " or ".join(placement.accelerators)
    asked = f"{replicas} x {placement.gpus:g} GPU" + (f" ({kind})" if kind else "")
    held = [
        f"{count} with {node.gpus:g} x {node.accelerator or 'GPU'}"
        for node, count in nodes.items()
        if node.gpus
    ]
    if not held:
        raise BadInput(
            f"The model needs {asked}, and this cluster has no GPU. "
            "Use a cluster with GPUs, or --engine transformers with no GPU flags."
        )
    cure = f"Lower --replicas to {room}." if room else "Change --accelerator or --tensor-parallel-size."
    raise BadInput(
        f"The model needs {asked}, which this cluster's nodes can never give: {', '.join(held)}. {cure}"
    )
