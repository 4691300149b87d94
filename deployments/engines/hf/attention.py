"""Attention over keys and values that we hold ourselves, so that sequences can share and leave a batch.

Tensors are laid out as [rows, heads, tokens, head size], without the rows where there is one sequence.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention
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


class _Bias:
    """What is added to the attention scores. It is worked out once for the layers that share a window."""

    def __init__(self, sees: Tensor, distances: Tensor) -> None:
        self._sees, self._distances = sees, distances
        self._made: dict[tuple[int | None, int], Tensor] = {}

    def get(self, window: int | None, like: Tensor, repeats: int = 1) -> Tensor:
        if (window, repeats) not in self._made:
            sees = self._sees & (self._distances < window) if window else self._sees
            self._made[window, repeats] = (
                torch.where(sees.to(like.device), 0.0, -torch.inf).to(like.dtype).repeat(repeats, 1)
            )
        return self._made[window, repeats]

    def attend(self, query: Tensor, layer: Layer, scale: float, window: int | None) -> Tensor:
        """For one sequence."""
        # Query heads that share a key head become one, since CUDA has no fast kernel for groups with a mask.
        heads = len(layer.keys)
        grouped = query.reshape(1, heads, -1, query.shape[-1])
        bias = self.get(window, query, query.shape[1] // heads)
        mixed = scaled_dot_product_attention(grouped, layer.keys[None], layer.values[None], bias, scale=scale)
        return mixed.reshape(*query.shape[:3], -1)


class Prefill:
    """One forward pass over a stretch of one prompt. Afterwards `layers` covers the past and that stretch."""

    def __init__(self, past: list[Layer], count: int) -> None:
        self._past = past
        positions = torch.arange((past[0].keys.shape[1] if past else 0) + count)
        distances = positions[-count:, None] - positions
        self._bias = _Bias(distances >= 0, distances)
        self.layers: list[Layer] = []
        self.windows: list[int | None] = []

    def attend(self, query: Tensor, new: Layer, scale: float, window: int | None) -> Tensor:
        layer = new.map(lambda tensor: tensor[0].contiguous())
        if self._past:
            layer = join(self._past[len(self.layers)], layer)
        self.layers.append(layer)
        self.windows.append(window)
        return self._bias.attend(query, layer, scale, window)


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
        starts, lengths = torch.tensor(shared)[:, None], torch.tensor(own)[:, None]
        in_trunk, in_row = torch.arange(max(shared)), torch.arange(max(own) + 1)
        self._bias = _Bias(
            torch.cat([in_trunk < starts, in_row <= lengths], dim=1),
            torch.cat([starts + lengths - in_trunk, lengths - in_row], dim=1),
        )

    def attend(self, query: Tensor, new: Layer, scale: float, window: int | None) -> Tensor:
        trunk, rows = next(self._layers)
        count, heads = new.keys.shape[:2]
        for stored, added in zip(rows, new, strict=True):
            stored[self._rows, :, self._own] = added[:, :, 0]
        # Query heads that share a key head become one matrix: [rows, key heads, group, head size].
        grouped = (query * scale).reshape(count, heads, -1, query.shape[-1])
        scores = [torch.einsum("rhgd,htd->rhgt", grouped, trunk.keys), grouped @ rows.keys[:count].mT]
        bias = self._bias.get(window, query)[:, None, None]
        weights = (torch.cat(scores, dim=-1) + bias).softmax(dim=-1, dtype=torch.float32).to(query.dtype)
        on_trunk, on_own = weights.split([part.shape[-1] for part in scores], dim=-1)
        mixed = torch.einsum("rhgt,htd->rhgd", on_trunk, trunk.values) + on_own @ rows.values[:count]
        return mixed.reshape(count, query.shape[1], 1, -1)


class Branches:
    """One forward pass over a stretch of a tree of tokens, whose ancestors are at the start of `store`.

    `sees` says which stored and new tokens each new one attends to, and `is_kept` which stay in the store.
    """

    def __init__(self, store: list[Layer], sees: Tensor, positions: Tensor, is_kept: Tensor) -> None:
        self._store = store
        self._count, self._length = sees.shape
        self._bias = _Bias(sees, positions[-self._count :, None] - positions)
        self._depth = 0
        self._unmoved = int(is_kept.cumprod(0).sum())
        self._moved = is_kept.nonzero()[self._unmoved :, 0]

    def attend(self, query: Tensor, new: Layer, scale: float, window: int | None) -> Tensor:
        layer = self._next_layer(new, self._length).map(lambda tensor: tensor[:, : self._length])
        for stored, added in zip(layer, new, strict=True):
            stored[:, -self._count :] = added[0]
        mixed = self._bias.attend(query, layer, scale, window)
        self._moved = self._moved.to(query.device)
        for stored in layer:
            stored[:, self._unmoved : self._unmoved + len(self._moved)] = stored[:, self._moved]
        return mixed

    def _next_layer(self, new: Layer, length: int) -> Layer:
        depth, self._depth = self._depth, self._depth + 1
        if depth == len(self._store):
            self._store.append(new.map(lambda tensor: tensor[0, :, :0]))
        if (lacking := length - self._store[depth].keys.shape[1]) > 0:
            self._store[depth] = self._store[depth].map(
                lambda old: pad(old, (0, 0, 0, lacking + length // 4))
            )
        return self._store[depth]


_Step = Prefill | Decode | Branches
_current: ContextVar[_Step] = ContextVar("attention")


def logits_at(
    model: Any, step: _Step, tokens: list[list[int]], positions: list[list[int]], wanted: list[int]
) -> Tensor:
    """For each row, the logits after its tokens with the `wanted` indices."""
    inputs, places = torch.tensor([tokens, positions], device=model.device)
    kept = torch.tensor(wanted, dtype=torch.long, device=model.device)
    previous = _current.set(step)
    try:
        logits: Tensor = model(
            input_ids=inputs, position_ids=places, use_cache=False, logits_to_keep=kept
        ).logits
    finally:
        _current.reset(previous)
    # A model with code of its own may return them all.
    return logits if logits.shape[1] == len(wanted) else logits[:, kept]


def next_logits(model: Any, step: _Step, tokens: list[list[int]], starts: list[int]) -> Tensor:
    """For each row, the logits after its last token. `starts` are the positions of the rows' first tokens."""
    length = len(tokens[0])
    positions = [list(range(start, start + length)) for start in starts]
    return logits_at(model, step, tokens, positions, [length - 1])[:, 0].float().cpu()


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **settings: Any
) -> tuple[Tensor, None]:
    for feature in ("softcap", "s_aux", "position_bias"):
        if settings.get(feature) is not None:
            raise NotImplementedError(feature)
    scale = settings.get("scaling") or query.shape[-1] ** -0.5
    mixed = _current.get().attend(query, Layer(key, value), scale, settings.get("sliding_window"))
    return mixed.transpose(1, 2).contiguous(), None


AttentionInterface.register(NAME, _attention)
