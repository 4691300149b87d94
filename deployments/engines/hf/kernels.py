"""Faster matrix products on a CPU."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

_FEWEST_ROWS = 8


def use_onednn(model: Any) -> None:
    """torch gives float32 products to MKL, which runs at half of oneDNN's speed on AMD's processors."""
    if model.dtype != torch.float32 or not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        return
    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            layer.forward = partial(_linear, layer)


def _linear(layer: torch.nn.Linear, inputs: Tensor) -> Tensor:
    if inputs.numel() < _FEWEST_ROWS * layer.in_features:
        return torch.nn.functional.linear(inputs, layer.weight, layer.bias)
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, layer.weight, layer.bias, "none", [], "")
    return outputs
