"""One adapter at a time beside the model's layers, whose own weights never change."""

from functools import partial
from typing import Any

from torch import Tensor
from torch.nn.functional import linear
from torch.utils.hooks import RemovableHandle

from deployments.engines.lora import Change

Changes = dict[str, Change]


class AdaptedModel:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._hooks: list[RemovableHandle] = []
        self.changes: Changes | None = None

    def apply(self, changes: Changes | None) -> None:
        while self._hooks:
            self._hooks.pop().remove()
        self.changes = changes
        for name, (down, up, scale) in (changes or {}).items():
            down, up = (each.to(self._model.device, self._model.dtype) for each in (down, up.float() * scale))
            self._hooks.append(self._model.get_submodule(name).register_forward_hook(partial(_add, down, up)))


def _add(down: Tensor, up: Tensor, layer: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output + linear(linear(inputs[0], down), up)
