import pytest

from deployments.models.placement import place
from deployments.nodes import Node
from evalfleet.errors import BadInput
from evalfleet.options import Options

LAPTOP = {Node(0, None): 1}
MIXED = {Node(0, None): 1, Node(4, "A100"): 2, Node(1, "T4"): 1}


def placed(nodes, **options):
    choice, placement = place(Options(**options).model(), nodes)
    return choice.engine, placement.gpus


@pytest.mark.parametrize(
    ("nodes", "options", "expected"),
    [
        (LAPTOP, {}, ("transformers", 0)),
        (MIXED, {"replicas": 9}, ("vllm", 1)),
        (MIXED, {"replicas": 2, "tensor_parallel_size": 3}, ("vllm", 3)),
        (MIXED, {"replicas": 10, "gpus_per_replica": 0.1, "accelerator": ["T4"]}, ("vllm", 0.1)),
        (MIXED, {"engine": "transformers"}, ("transformers", 1)),
        (None, {"replicas": 64}, ("vllm", 1)),
    ],
)
def test_engine_and_gpus(nodes, options, expected):
    assert placed(nodes, **options) == expected


@pytest.mark.parametrize(
    ("nodes", "options", "message"),
    [
        (LAPTOP, {"accelerator": ["A100"]}, "has no GPU"),
        (MIXED, {"accelerator": ["A100-80G"]}, "2 with 4 x A100, 1 with 1 x T4"),
        (MIXED, {"replicas": 9, "accelerator": ["A100"]}, "Lower --replicas to 8"),
        (MIXED, {"tensor_parallel_size": 8}, "--tensor-parallel-size"),
        (MIXED, {"replicas": 3, "gpus_per_replica": 0.4, "accelerator": ["T4"]}, "Lower --replicas to 2"),
    ],
)
def test_what_can_never_be_placed_is_refused(nodes, options, message):
    with pytest.raises(BadInput, match=message):
        placed(nodes, **options)
