"""One chat completion, through the `openai` client."""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import httpx2
import openai

from evalfleet.errors import Halt, ModelError, TransientError, describe
from evalfleet.models import Generation
from evalfleet.system.text import split_thinking
from judge.gateway.calls import Caller
from judge.gateway.failures import Unreachable, sort_failure
from judge.gateway.pace import Limits

# A shorter one is a placeholder such as `EMPTY`, which a model may well write by itself.
_SHORTEST_REAL_KEY = 12


@dataclass(frozen=True, slots=True)
class Reply:
    result: Generation | ModelError | Halt
    cost_known: bool = True
    limits: Limits = field(default_factory=Limits)
    """As its headers state them."""


class ChatApi:
    def __init__(self) -> None:
        # With hundreds of connections, the default transport spends its time searching its pool.
        transport = openai.DefaultAioHttpClient(
            limits=httpx2.Limits(max_connections=10_000, keepalive_expiry=4)
        )
        # Every request brings its run's own address and key. This node's are never used.
        self._client = openai.AsyncOpenAI(api_key="unused", max_retries=0, http_client=transport)

    async def close(self) -> None:
        await self._client.close()

    async def send(self, caller: Caller, body: dict[str, Any]) -> Reply:
        access, timeout = caller.access, caller.choice.request_timeout
        options: openai.RequestOptions = {
            "headers": {"Authorization": f"Bearer {access.key}" if access.key else openai.omit},
            "timeout": httpx2.Timeout(None, connect=10),
        }
        try:
            async with asyncio.timeout(timeout):
                response = await self._client.post(
                    f"{access.base_url}/chat/completions", cast_to=httpx2.Response, body=body, options=options
                )
        except openai.APIStatusError as error:
            status, headers = error.status_code, error.response.headers
            # Behind a proxy that gave up, the model may have gone on.
            cost_known = status <= 500 or status in (503, 529)
            return Reply(sort_failure(caller, status, error.body, headers), cost_known, _limits_in(headers))
        except TimeoutError:
            return Reply(TransientError(f"{access.base_url} did not answer in {timeout:g} s"), False)
        except (openai.APIConnectionError, aiohttp.ClientError, httpx2.HTTPError) as error:
            cause = access.without_key(describe(error.__cause__ or error))
            if _never_sent(error):
                return Reply(Unreachable(cause))
            return Reply(TransientError(f"Lost the connection to {access.base_url}: {cause}"), False)
        return _read(caller, response)


def _never_sent(error: BaseException | None) -> bool:
    while error and not isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        error = error.__cause__
    return error is not None


def _read(caller: Caller, response: httpx2.Response) -> Reply:
    limits = _limits_in(response.headers)
    try:
        generation = _generation_in(response.json())
    except (ValueError, LookupError, TypeError, AttributeError):
        start = caller.access.without_key(response.text)[:200]
        return Reply(TransientError(f"Not a chat completion: {start!r}"), False, limits)
    if (key := caller.access.key) and len(key) >= _SHORTEST_REAL_KEY:
        generation.text = generation.text.replace(key, "[key]")
        generation.thinking = generation.thinking.replace(key, "[key]")
    return Reply(generation, generation.prompt_tokens > 0, limits)


def _generation_in(completion: Any) -> Generation:
    choice = completion["choices"][0]
    message, usage = choice["message"], completion.get("usage") or {}
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part.get("text") or "" for part in content)
    thinking, text = split_thinking(content)
    finish_reason = "length" if choice.get("finish_reason") == "length" else "stop"
    if message.get("refusal") or choice.get("finish_reason") == "content_filter":
        text, finish_reason = str(message.get("refusal") or text), "refusal"
    elif choice.get("finish_reason") in ("error", "abort"):
        raise ValueError("the server gave up half way")
    prompt_tokens = int(usage.get("prompt_tokens") or 0)
    # Some APIs bill reasoning, but count it only in the total.
    beyond_prompt = int(usage.get("total_tokens") or 0) - prompt_tokens
    return Generation(
        text,
        finish_reason,
        prompt_tokens,
        max(int(usage.get("completion_tokens") or 0), beyond_prompt),
        str(message.get("reasoning") or message.get("reasoning_content") or thinking),
    )


def _limits_in(headers: Mapping[str, str]) -> Limits:
    def limit(kind: str) -> float | None:
        try:
            value = float(headers[f"x-ratelimit-limit-{kind}"])
        except (KeyError, ValueError):
            return None
        return value if 0 < value < math.inf else None

    return Limits(limit("requests"), limit("tokens"))
