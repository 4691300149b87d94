"""How full a simulated server's 128 slots stay: 0.5 s an answer, and one in ten four times as long."""

from statistics import median

from benchmarks.simulated_server import simulated_server, take_statistics
from benchmarks.timing import ROUNDS, gsm8k_file, run_gsm8k
from tests.support.ray_cluster import RayCluster


def measure() -> dict[str, float]:
    figures = {}
    with simulated_server(slots=128, seconds=0.5) as url, RayCluster() as cluster:
        for name, flags in {"default concurrency": [], "--concurrency 128": ["--concurrency", 128]}.items():
            shares = []
            for _ in range(ROUNDS):
                run_gsm8k(gsm8k_file("test"), "--base-url", url, *flags, env=cluster.env)
                shares.append(take_statistics(url)["share_used"])
            figures[f"share of slot time used, {name}"] = median(shares)
    return figures
