"""One chat completion, through the `openai` client."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import aiohttp
import httpx2
import openai

from evalfleet.calls.wire.body import Pulse, receive, unseen_patience
from evalfleet.calls.wire.dialect import Body, encoded
from evalfleet.calls.wire.failures import Unreachable, failure_in
from evalfleet.calls.wire.replies import generation_in
from evalfleet.errors import ModelError, TransientError, describe
from judge.gateway.calls import Caller, Result
from judge.gateway.pace import Limits


@dataclass(frozen=True, slots=True)
class Reply:
    result: Result
    cost_known: bool = True
    limits: Limits = field(default_factory=Limits)
    """As its headers state them."""


class ChatApi:
    def __init__(self) -> None:
        self._clients: dict[str | None, openai.AsyncOpenAI] = {}
        """By proxy."""

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()

    async def send(self, caller: Caller, body: Body) -> Reply:
        access, pulse = caller.access, Pulse()
        # Even in a stream, a hosted model may think in silence.
        patience = unseen_patience(caller.choice.request_timeout, body)
        try:
            async with pulse.within(patience):
                response = await self._post(caller, body)
                try:
                    kind = response.headers.get("content-type", "")
                    content = await receive(body, kind, response.aiter_bytes(), pulse)
                finally:
                    await response.aclose()
        except TimeoutError:
            return Reply(TransientError(f"{access.base_url} made no progress in {patience:g} s"), False)
        except (openai.APIConnectionError, aiohttp.ClientError, httpx2.HTTPError) as error:
            cause = access.without_key(describe(error.__cause__ or error))
            if _never_sent(error):
                return Reply(Unreachable(cause))
            return Reply(TransientError(f"Lost the connection to {access.base_url}: {cause}"), False)
        except ModelError as error:
            return Reply(error, False)
        return _read(caller, body, response, content)

    async def _post(self, caller: Caller, body: Body) -> httpx2.Response:
        # Every request brings its run's own address, key and account. This node's are never used.
        unset = dict.fromkeys(("Authorization", "OpenAI-Organization", "OpenAI-Project"), openai.omit)
        options: openai.RequestOptions = {
            "headers": {**unset, **caller.access.headers()},
            "timeout": httpx2.Timeout(None, connect=10),
        }
        try:
            return await self._client(caller.access.proxy).post(
                caller.access.url("chat/completions"),
                cast_to=httpx2.Response,
                content=encoded(body),
                options=options,
                stream=True,
            )
        except openai.APIStatusError as error:
            return error.response

    def _client(self, proxy: str | None) -> openai.AsyncOpenAI:
        if proxy not in self._clients:
            # With hundreds of connections, the default transport spends its time searching its pool.
            limits = httpx2.Limits(max_connections=10_000, keepalive_expiry=4)
            transport = openai.DefaultAioHttpClient(limits=limits, proxy=proxy)
            self._clients[proxy] = openai.AsyncOpenAI(api_key="unused", max_retries=0, http_client=transport)
        return self._clients[proxy]


def _read(caller: Caller, body: Body, response: httpx2.Response, content: object) -> Reply:
    status, headers, choice = response.status_code, response.headers, caller.choice
    limits = _limits_in(headers)
    if failure := failure_in(status, headers, content, choice.name, caller.access):
        # Behind a proxy that gave up, the model may have gone on.
        return Reply(failure, 200 < status <= 500 or status in (503, 529), limits)
    try:
        generation = generation_in(content, body, caller.access, choice.price)
    except ModelError as error:
        return Reply(error, False, limits)
    return Reply(generation, generation.prompt_tokens > 0, limits)


def _never_sent(error: BaseException | None) -> bool:
    before_sending = (
        aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError | aiohttp.ClientHttpProxyError
    )
    while error and not isinstance(error, before_sending):
        error = error.__cause__
    return error is not None


def _limits_in(headers: Mapping[str, str]) -> Limits:
    """One too low to be true would hold up the very call whose reply could correct it."""

    def limit(kind: str, least: float) -> float | None:
        try:
            value = float(headers[f"x-ratelimit-limit-{kind}"])
        except (KeyError, ValueError):
            return None
        return value if least <= value < math.inf else None

    return Limits(limit("requests", 1), limit("tokens", 1000))
