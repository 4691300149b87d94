"""The most calls a second that the judge deployment carries, to a simulated API that answers at once."""

from statistics import median

from benchmarks.simulated_server import simulated_server
from benchmarks.timing import ROUNDS, gsm8k_file, run_gsm8k
from tests.support.ray_cluster import RayCluster


def measure() -> dict[str, float]:
    with simulated_server() as url, RayCluster(dashboard=False) as cluster:
        flags = ["--base-url", url, "--model-path", "simulated", "--chat", "--rpm", 10_000_000]
        # The first run starts the deployment.
        _, *runs = (run_gsm8k(gsm8k_file("test"), *flags, env=cluster.env)[1] for _ in range(ROUNDS + 1))
    return {"calls a second": median(summary["n"] / summary["latency_s"] for summary in runs)}
