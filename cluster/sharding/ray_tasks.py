"""Running shards as Ray tasks, spread over the cluster's nodes."""

import math
import pickle

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cluster.runtime.loading import local_modules
from cluster.sharding.channel import Address
from cluster.sharding.messages import Briefing
from cluster.sharding.shard import run_shard
from evalfleet.errors import BadInput

_FEWEST_SLOTS = 8
_MOST_SLOTS = 512
"""More than this, and one event loop is the limit."""

# A shard mostly waits, so it reserves no CPU and can never starve a replica of one. The driver, not Ray,
# retries it, because only the driver knows what is stored.
_shard_task = ray.remote(num_cpus=0, max_retries=0)(run_shard)


def slots_per_shard(in_flight: int) -> list[int]:
    cores = int(ray.cluster_resources().get("CPU", 1))
    wanted = max(len(_nodes()), min(math.ceil(in_flight / _MOST_SLOTS), cores))
    shards = min(wanted, math.ceil(in_flight / _FEWEST_SLOTS))
    return [(in_flight + index) // shards for index in range(shards)]


class RayLauncher:
    def __init__(self, briefing: Briefing) -> None:
        for module in local_modules:
            ray.cloudpickle.register_pickle_by_value(module)
        try:
            # Pickled by hand, so that a worker that cannot read it can say why.
            self._briefing = ray.put(ray.cloudpickle.dumps(briefing))
        except (TypeError, pickle.PicklingError) as error:
            raise BadInput(
                f"The task holds something that cannot be sent to workers ({error}). "
                "Open files, locks and clients inside `solve`, not in `load`."
            ) from None

    async def __call__(self, driver: Address, number: int, slots: int) -> None:
        """Never `ray.cancel`: racing the task's own end, it can abort the driver's whole process."""
        nodes = _nodes()
        on_node = NodeAffinitySchedulingStrategy(nodes[number % len(nodes)], soft=True)
        shard = _shard_task.options(scheduling_strategy=on_node).remote(self._briefing, driver, number, slots)
        try:
            await shard
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None


def _nodes() -> list[str]:
    """The driver's own first. A head that declares no CPUs wants no work, unless it is alone."""
    here = ray.get_runtime_context().get_node_id()
    working = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    return sorted(working, key=lambda node: node != here) or [here]
