"""The transformers engine's plain path, for models with sliding windows, recurrent state or custom code."""

from typing import Any

import torch
from transformers import GenerationConfig

from deployments.engines.hf.sequence import Sequence


class OneByOne:
    """Lets `generate` manage the model's cache, while the sequence chooses its tokens and its end."""

    def __init__(self, model: Any) -> None:
        self._model = model
        model.generation_config = GenerationConfig(pad_token_id=0)

    def usage(self) -> float | None:
        return None

    def has_room(self, sequence: Sequence) -> bool:
        return True

    def add(self, sequence: Sequence) -> None:
        def choose(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            sequence.extend(logits[0].float().cpu())
            forced = torch.zeros_like(logits)
            forced[0, sequence.reply[-1:]] = 1
            return forced

        def has_ended(tokens: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            return torch.tensor([sequence.outcome.done()], device=tokens.device)

        prompt = torch.tensor([sequence.prompt.tokens], device=self._model.device)
        self._model.generate(
            input_ids=prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=sequence.sampling.max_tokens,
            logits_processor=[choose],
            stopping_criteria=[has_ended],
        )

    def step(self) -> None:
        """`add` runs each sequence to its end."""
