"""One protocol for a model in any role: under test, simulated user or judge."""

import hashlib
from dataclasses import dataclass, fields
from typing import Any, Protocol, TypeAlias, TypedDict


class Message(TypedDict):
    role: str
    content: str


Prompt: TypeAlias = str | list[Message]
"""A string is a raw completion. Messages go through the model's chat template."""

_FORMAT_1_FIELDS = 10
"""Of `Sampling`, up to `seed`. A new one goes after them."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Sampling:
    """Every parameter is sent, neutral ones too, so that a model's own defaults never apply."""

    max_tokens: int = 512
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = -1
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    stop: tuple[str, ...] = ()
    seed: int = 0

    def settings(self) -> dict[str, Any]:
        """As fingerprints and cache keys hold it: a later field is left out while it has its default."""
        return {
            field.name: value
            for position, field in enumerate(fields(self))
            if (value := getattr(self, field.name)) != field.default or position < _FORMAT_1_FIELDS
        }


@dataclass(slots=True)
class Request:
    prompt: Prompt
    sampling: Sampling
    json_schema: dict[str, Any] | None = None
    """Constrains the reply where the model allows it. The caller still has to validate."""
    conversation: str | None = None
    """Requests that share this name go to one replica, whose prefix cache holds their history."""
    cacheable: bool = False
    """A verdict, which may come from the cache or be merged with an identical call in flight."""


@dataclass(slots=True)
class Generation:
    text: str
    """Without the stop string and, in a chat, without the thinking."""
    finish_reason: str = "stop"
    """`stop`, `length` when cut off by the token limit, or `refusal`."""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    thinking: str = ""
    cost_usd: float | None = None
    """None where no price is known or nothing is charged."""


class Model(Protocol):
    async def generate(self, request: Request) -> Generation:
        """Retries what is transient, then raises `ModelError`; raises `Halt` if no call can succeed."""


def derive_seed(*parts: object) -> int:
    """A seed that depends on its parts alone, so that neither order nor resuming changes a sample."""
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=4).digest()
    return int.from_bytes(digest) >> 1
