"""A start, as Serve would report it, on a clock that the test moves."""

from types import SimpleNamespace

import pytest
import ray

from deployments.models import start_up
from deployments.models.apps import ModelApp
from deployments.models.placement import place
from evalfleet.errors import BadInput
from evalfleet.options import EngineOptions

READY, LOADING, UNPLACED = ("RUNNING", "10.0.0.1"), ("STARTING", "10.0.0.2"), ("STARTING", None)


class Watched:
    def __init__(self, **options):
        choice, placement = place(EngineOptions(**options).on_cluster("m"), None)
        self.said, self._now = [], 0
        blueprint = SimpleNamespace(choice=choice, placement=placement)
        self._start_up = start_up.StartUp(blueprint, self.said.append, lambda: self._now)

    def is_over(self, at, *replicas):
        self._now = at
        listed = [{"state": state, "node_ip": node, "node_id": node} for state, node in replicas]
        app = ModelApp({"status": "DEPLOYING", "deployments": {"model": {"replicas": listed}}})
        return self._start_up.is_over(app, is_starved=False)


@pytest.fixture(autouse=True)
def a_kuberay_head_with_no_gpu(monkeypatch):
    monkeypatch.setenv("RAY_CLOUD_INSTANCE_ID", "head-pod")
    monkeypatch.setattr(
        ray, "nodes", lambda: [{"NodeID": "head", "Alive": True, "Resources": {}, "Labels": {}}]
    )


def test_loading_shows_progress_and_a_replica_that_hangs_is_left_behind():
    start = Watched(replicas=2)
    assert not start.is_over(40, LOADING, LOADING)
    assert not start.is_over(100, READY, LOADING)
    assert not start.is_over(101, READY, LOADING)
    assert start.is_over(201, READY, LOADING)
    assert start.said == [
        "m: 0 of 2 replicas ready, 2 loading on 10.0.0.2, after 40 s.",
        "m: 1 of 2 replicas ready, 1 loading on 10.0.0.2, after 100 s.",
        "Going on with 1 of 2 replicas of m. Still loading on 10.0.0.2.",
    ]


def test_gpus_are_waited_for_only_while_a_node_is_coming(monkeypatch):
    start = Watched(accelerator=["H100"])
    monkeypatch.setattr(start_up, "nodes_are_coming", lambda: True)
    assert not start.is_over(600, UNPLACED)
    monkeypatch.setattr(start_up, "nodes_are_coming", lambda: False)
    with pytest.raises(BadInput, match=r"1 x 1 GPU \(H100\). No node has such GPUs"):
        start.is_over(660, UNPLACED)


def test_the_cure_for_having_no_gpu_group_asks_for_no_gpu():
    assert place(EngineOptions(engine="transformers").on_cluster("m"), None)[1].gpus == 0
