"""Asking Ollama what its OpenAI routes keep quiet about: a templated or a trimmed prompt."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from evalfleet.calls.access import Access
from evalfleet.calls.wire.dialect import Body, add_caveat
from evalfleet.calls.wire.quirks import TRIMMED, prompt_text
from evalfleet.calls.wire.replies import MALFORMED
from evalfleet.errors import BadInput, ContextOverflow
from evalfleet.models import Generation

_TEMPLATED = (
    "Ollama wrapped each raw prompt in the model's chat template, so this score is not comparable with "
    "others. Use --chat, or a Modelfile whose TEMPLATE is {{ .Prompt }}."
)
_TEMPLATE_TOKENS = 256


class Ollama:
    def __init__(self, model: str, access: Access, call: Callable[[str, Body], Awaitable[Any]]) -> None:
        self._model = model
        self._access = access
        self._call = call
        self._asking = asyncio.Lock()
        self._context: float | None = None
        self._templates: bool | None = None

    async def check(self, sent: Body, generation: Generation) -> None:
        async with self._asking:
            if self._context is None:
                self._context = await self._context_length()
            if self._templates is None and "prompt" in sent:
                self._templates = await self._adds_tokens()
        if self._templates and "prompt" in sent:
            add_caveat(generation, _TEMPLATED)
        if len(prompt_text(sent).encode(errors="replace")) + _TEMPLATE_TOKENS > self._context:
            await self._check_fits(sent)

    async def _context_length(self) -> float:
        """Unknown behind a proxy that offers only /v1."""
        with suppress(BadInput, *MALFORMED):
            loaded = (await self._call(self._access.beside_v1("api/ps"), {}))["models"]
            return min(int(model["context_length"]) for model in loaded)
        return math.inf

    async def _adds_tokens(self) -> bool:
        probe = {"model": self._model, "prompt": "1", "max_tokens": 1}
        with suppress(*MALFORMED):
            # The digit, a space before it and a start token are the most that a tokenizer makes of it.
            return bool(
                (await self._call(self._access.url("completions"), probe))["usage"]["prompt_tokens"] > 3
            )
        return True

    async def _check_fits(self, sent: Body) -> None:
        """Its own routes can be told to fail instead."""
        body = {"model": self._model, "stream": False, "truncate": False, "options": {"num_predict": 1}}
        if "prompt" in sent:
            route, body["prompt"] = "api/generate", sent["prompt"]
        else:
            turns = [
                {"role": turn["role"], "content": turn.get("content") or ""} for turn in sent["messages"]
            ]
            route, body["messages"] = "api/chat", turns
        try:
            await self._call(self._access.beside_v1(route), body)
        except ContextOverflow:
            raise ContextOverflow(TRIMMED) from None
