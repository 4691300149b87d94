"""Adapters on vLLM."""

import asyncio
import itertools
from functools import cached_property
from typing import Any

import torch
import transformers
from vllm.lora.request import LoRARequest

from deployments.engines.lora import read_changes
from evalfleet.calls.serving import OnCluster
from evalfleet.data.adapters import MERGE_IT, Adapter
from evalfleet.errors import BadInput, TransientError, describe


class AdapterLoader:
    def __init__(self, llm: Any, choice: OnCluster) -> None:
        self._llm, self._choice = llm, choice
        # vLLM knows an adapter by its number alone, so none is ever used twice.
        self._numbers = itertools.count(1)

    async def __call__(self, adapter: Adapter) -> LoRARequest:
        lora = LoRARequest(lora_name=adapter.files, lora_int_id=next(self._numbers), lora_path=adapter.path)
        try:
            await asyncio.to_thread(lambda: read_changes(adapter, self._outline))
            # Loaded by its first request instead, an adapter that vLLM refuses would kill the engine.
            await self._llm.add_lora(lora)
        except BadInput:
            raise
        except Exception as error:
            if self._llm.errored:
                raise TransientError(f"vLLM failed: {describe(error)}") from error
            cause = " ".join(str(error).split())[:400]
            raise BadInput(f"vLLM cannot apply the adapter {adapter.path}: {cause} {MERGE_IT}") from error
        return lora

    @cached_property
    def _outline(self) -> Any:
        """The model's layers without their weights, under the names that vLLM expects in an adapter."""
        trust = {"trust_remote_code": self._choice.trust_remote_code}
        config = transformers.AutoConfig.from_pretrained(
            self._choice.name, revision=self._choice.revision, **trust
        )
        with torch.device("meta"):
            if own_class := getattr(transformers, (config.architectures or ["?"])[0], None):
                return own_class(config)
            return transformers.AutoModelForCausalLM.from_config(config, **trust)
