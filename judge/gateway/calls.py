"""What passes between a run and the gateway."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from evalfleet.calls.serving import OnApi
from evalfleet.errors import Halt, ModelError
from evalfleet.models import Generation, Message, Request
from judge.gateway.access import ApiAccess


class Endpoint(NamedTuple):
    """What a limit applies to."""

    base_url: str
    model: str


@dataclass(frozen=True, kw_only=True)
class Caller:
    """One role of one run. It comes with every call, so a new gateway needs no other introduction."""

    id: str
    run_id: str
    choice: OnApi
    access: ApiAccess
    cache_folder: Path

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(self.access.base_url, self.choice.name)


@dataclass(frozen=True, slots=True)
class Outcome:
    """One attempt's end. An error is a value here, since it has a cost too and Ray would wrap and log it."""

    result: Generation | ModelError | Halt
    cost_known: bool = True
    """False if the API may have charged for it without saying how much."""


def messages_of(request: Request) -> list[Message]:
    if isinstance(request.prompt, str):
        return [Message(role="user", content=request.prompt)]
    return request.prompt


def prompt_bytes(request: Request) -> int:
    text = "".join(message["content"] for message in messages_of(request))
    return len(text.encode(errors="replace"))


def most_prompt_tokens(request: Request) -> int:
    """No token is shorter than a byte. The rest allows for the schema and the chat template."""
    schema = len(json.dumps(request.json_schema)) if request.json_schema else 0
    return prompt_bytes(request) + schema + 16 * len(messages_of(request)) + 128
