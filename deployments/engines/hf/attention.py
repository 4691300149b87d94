"""Attention over keys and values that we hold ourselves, so that sequences can share and leave a batch.

Tensors are laid out as [rows, heads, tokens, head size], without the rows where there is one sequence.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AttentionInterface

NAME = "evalfleet"


class Layer(NamedTuple):
    keys: Tensor
    values: Tensor

    def map(self, change: Callable[[Tensor], Tensor]) -> "Layer":
        return Layer(change(self.keys), change(self.values))


def span(layers: list[Layer], start: int, end: int) -> list[Layer]:
    return [layer.map(lambda tensor: tensor[..., start:end, :]) for layer in layers]


def join(first: Layer, second: Layer) -> Layer:
    return Layer(*(torch.cat(pair, dim=-2) for pair in zip(first, second, strict=True)))


class Prefill:
    """One forward pass over a stretch of one prompt. Afterwards `layers` covers the past and that stretch."""

    def __init__(self, past: list[Layer]) -> None:
        self._past = past
        self.layers: list[Layer] = []

    def attend(self, query: Tensor, new: Layer, scale: float) -> Tensor:
        layer = new.map(lambda tensor: tensor[0].contiguous())
        if self._past:
            layer = join(self._past[len(self.layers)], layer)
        self.layers.append(layer)
        queries, keys = query.shape[-2], layer.keys.shape[-2]
        causal = torch.ones(queries, keys, dtype=torch.bool, device=query.device).tril(keys - queries)
        return torch.nn.functional.scaled_dot_product_attention(
            query, layer.keys[None], layer.values[None], causal, scale=scale, enable_gqa=True
        )


class Decode:
    """One forward pass over the newest token of every row.

    Row i sees the first `shared[i]` tokens of the trunk, then its `own[i]` tokens and the new one. The trunk
    is read once for all rows, which is most of the work saved on few-shot prompts.
    """

    def __init__(self, trunk: list[Layer], rows: list[Layer], shared: list[int], own: list[int]) -> None:
        self._layers = zip(span(trunk, 0, max(shared)), span(rows, 0, max(own) + 1), strict=True)
        device = rows[0].keys.device
        self._rows = torch.arange(len(own), device=device)
        self._own = torch.tensor(own, device=device)
        unseen = [
            torch.arange(max(shared), device=device) >= torch.tensor(shared, device=device)[:, None],
            torch.arange(max(own) + 1, device=device) > self._own[:, None],
        ]
        self._bias = torch.where(torch.cat(unseen, dim=1), -torch.inf, 0.0)[:, None, None]

    def attend(self, query: Tensor, new: Layer, scale: float) -> Tensor:
        trunk, rows = next(self._layers)
        count, heads = new.keys.shape[:2]
        for stored, added in zip(rows, new, strict=True):
            stored[self._rows, :, self._own] = added[:, :, 0]
        # Query heads that share a key head become one matrix: [rows, key heads, group, head size].
        grouped = (query * scale).reshape(count, heads, -1, query.shape[-1])
        scores = [torch.einsum("rhgd,htd->rhgt", grouped, trunk.keys), grouped @ rows.keys[:count].mT]
        weights = (torch.cat(scores, dim=-1) + self._bias).softmax(dim=-1).to(query.dtype)
        on_trunk, on_own = weights.split([part.shape[-1] for part in scores], dim=-1)
        mixed = torch.einsum("rhgt,htd->rhgd", on_trunk, trunk.values) + on_own @ rows.values[:count]
        return mixed.reshape(count, query.shape[1], 1, -1)


_current: ContextVar[Prefill | Decode] = ContextVar("attention")


def next_logits(model: Any, step: Prefill | Decode, tokens: list[list[int]], starts: list[int]) -> Tensor:
    """For each row, the logits after its last token. `starts` are the positions of the rows' first tokens."""
    inputs = torch.tensor(tokens, device=model.device)
    positions = torch.tensor(starts)[:, None] + torch.arange(inputs.shape[1])
    previous = _current.set(step)
    try:
        output = model(
            input_ids=inputs, position_ids=positions.to(model.device), use_cache=False, logits_to_keep=1
        )
    finally:
        _current.reset(previous)
    return output.logits[:, -1].float().cpu()


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **settings: Any
) -> tuple[Tensor, None]:
    for feature in ("sliding_window", "softcap", "s_aux", "position_bias"):
        if settings.get(feature) is not None:
            raise NotImplementedError(feature)
    scale = settings.get("scaling") or query.shape[-1] ** -0.5
    return _current.get().attend(query, Layer(key, value), scale).transpose(1, 2).contiguous(), None


AttentionInterface.register(NAME, _attention)
