import pytest

from deployments.models import capacity
from deployments.nodes import Node
from evalfleet.errors import BadInput
from evalfleet.options import EngineOptions


@pytest.fixture(autouse=True)
def two_nodes_of_three_gpus(monkeypatch):
    monkeypatch.setattr(capacity, "possible_nodes", lambda: {Node(0, None): 1, Node(3, "A100"): 2})


def served(name, **options):
    return EngineOptions(**options).on_cluster(name)


@pytest.mark.parametrize(
    ("model", "judge"),
    [
        (served("m", replicas=5), served("j")),
        (served("m", replicas=6), served("m")),
        (served("m", replicas=2), served("j", replicas=2, tensor_parallel_size=2)),
        (served("m", replicas=11, gpus_per_replica=0.5), served("j", gpus_per_replica=0.5)),
    ],
)
def test_roles_that_fit_together_pass(model, judge):
    assert capacity.check_gpus({"model": model, "judge": judge}) is None


@pytest.mark.parametrize(
    ("model", "judge"),
    [
        (served("m", replicas=6), served("j")),
        (served("m", replicas=2, tensor_parallel_size=2), served("j", tensor_parallel_size=2)),
        (served("m", replicas=6, gpus_per_replica=0.6), served("j", gpus_per_replica=0.6)),
    ],
)
def test_roles_that_fit_only_alone_are_refused(model, judge):
    with pytest.raises(BadInput, match=r"the model \d x .*, the judge 1 x .* of 2 with 3 x A100"):
        capacity.check_gpus({"model": model, "judge": judge})


def test_models_run_side_by_side_where_gpus_allow():
    assert capacity.models_at_once(served("m", replicas=2), {}, most=9) == 3
    assert capacity.models_at_once(served("m", replicas=2), {"judge": served("j")}, most=9) == 2
    assert capacity.models_at_once(served("m"), {}, most=4) == 4
