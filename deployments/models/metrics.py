"""An engine's load, as Prometheus metrics. Ray adds the prefix `ray_`, and the worker's id as a label."""

from pathlib import PurePosixPath

from ray.util.metrics import Counter, Gauge

from deployments.engines import EngineLoad


class ReplicaMetrics:
    def __init__(self, model: str) -> None:
        self._tags = {"model": PurePosixPath(model).name}
        self._exported = EngineLoad()
        self._up = Gauge("evalfleet_replica_up", "1 for each running replica.", ("model",))
        self._requests = Gauge("evalfleet_engine_requests", "Requests in the engine.", ("model", "state"))
        self._kv_cache = Gauge("evalfleet_engine_kv_cache_usage", "Share of the KV cache in use.", ("model",))
        self._tokens = Counter(
            "evalfleet_engine_tokens", "Tokens that the engine handled.", ("model", "kind")
        )

    def export(self, load: EngineLoad) -> None:
        self._up.set(1, self._tags)
        self._requests.set(load.running, self._tags | {"state": "running"})
        self._requests.set(load.waiting, self._tags | {"state": "waiting"})
        if load.kv_cache_usage is not None:
            self._kv_cache.set(load.kv_cache_usage, self._tags)
        for kind in ("prompt", "cached_prompt", "completion"):
            if (more := getattr(load, f"{kind}_tokens") - getattr(self._exported, f"{kind}_tokens")) > 0:
                self._tokens.inc(more, self._tags | {"kind": kind})
        self._exported = load
