"""Which parameters one model takes: guessed from its name, and corrected by its complaints."""

import json
import re
from typing import Any

from evalfleet.models import Message, Request
from judge.gateway.calls import messages_of

_NEUTRAL = {"top_p": 1, "presence_penalty": 0, "frequency_penalty": 0}
_MOST_STOPS = 4

_REFUSED_BY_NAME = {
    r"o\d(-.*)?|gpt-5(-(?!chat).*)?": {"max_tokens", "stop", "temperature", *_NEUTRAL},
    r"gpt-5\.\d.*": {"max_tokens", "stop"},
}
_UNSUPPORTED = re.compile(
    r"unsupported|(not|n't) (be )?(support|allow|permit|available|implement)|unavailable|unrecognized"
    r"|unknown|unexpected|only the default|only supports|cannot both|deprecated|instead"
)
_NAMED_AS = {
    "max_tokens": r"\bmax_tokens\b",
    "max_completion_tokens": r"\bmax_completion_tokens\b",
    "response_format": r"response[_ ]format|json[_ ]schema|structured output",
    **{name: rf"\b{name}\b" for name in (*_NEUTRAL, "temperature", "stop", "seed")},
}


class Dialect:
    def __init__(self, model: str) -> None:
        self._model = model
        self.refused: set[str] = set()
        for pattern, names in _REFUSED_BY_NAME.items():
            if re.fullmatch(pattern, model.rpartition("/")[2]):
                self.refused |= names

    def body(self, request: Request) -> dict[str, Any]:
        sampling = request.sampling
        parameters: dict[str, Any] = {
            name: getattr(sampling, name) for name in ("temperature", *_NEUTRAL, "seed")
        }
        if self.refused & {"max_tokens", "temperature", *_NEUTRAL}:
            # Neutral values only guard against a self-hosted model's own defaults. Here they cost a 400 each.
            parameters = {name: value for name, value in parameters.items() if value != _NEUTRAL.get(name)}
        if sampling.stop:
            parameters["stop"] = list(sampling.stop[:_MOST_STOPS])
        if request.json_schema:
            schema = {"name": "reply", "strict": True, "schema": request.json_schema}
            parameters["response_format"] = {"type": "json_schema", "json_schema": schema}
        # Never left out: the budget rests on it.
        limit = "max_completion_tokens" if "max_tokens" in self.refused else "max_tokens"
        return {
            "model": self._model,
            "messages": self._messages(request),
            limit: sampling.max_tokens,
            **{name: value for name, value in parameters.items() if name not in self.refused},
        }

    def adapt(self, sent: dict[str, Any], complaint: str) -> bool:
        """Whether the complaint names something in `sent` that the next body will do without."""
        complaint = complaint.lower()
        named = [name for name in _NAMED_AS if name in sent and re.search(_NAMED_AS[name], complaint)]
        if re.search(r"\bsystem\b", complaint) and sent["messages"][0]["role"] == "system":
            named.append("system")
        if not (_UNSUPPORTED.search(complaint) or named == ["response_format"]) or not named:
            return False
        if named[0] == "max_completion_tokens":
            self.refused.discard("max_tokens")
        else:
            self.refused.add(named[0])
        return True

    def _messages(self, request: Request) -> list[Message]:
        # Half of a surrogate pair cannot be sent.
        messages = [
            Message(role=message["role"], content=message["content"].encode(errors="replace").decode())
            for message in messages_of(request)
        ]
        if request.json_schema and "response_format" in self.refused:
            messages[0]["content"] += f"\n\nReply in JSON of this schema: {json.dumps(request.json_schema)}"
        if "system" in self.refused and messages[0]["role"] == "system":
            messages[0]["role"] = "user"
            if messages[1:] and messages[1]["role"] == "user":
                messages[0]["content"] += "\n\n" + messages.pop(1)["content"]
        return messages
