"""The user's own OpenAI-compatible server, through aiohttp: the openai client is too slow here."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Unpack

import aiohttp

from evalfleet.calls.access import Access, access_to
from evalfleet.calls.echo import Echo
from evalfleet.calls.ollama import Ollama
from evalfleet.calls.retries import with_retries
from evalfleet.calls.serving import Budget, OnServer
from evalfleet.calls.wire.body import Pulse, receive, unseen_patience
from evalfleet.calls.wire.dialect import Body, Dialect, encoded
from evalfleet.calls.wire.failures import Barred, Refused, Rejected, failure_in, quote
from evalfleet.calls.wire.quirks import OLLAMA, heed_quirks
from evalfleet.calls.wire.replies import MALFORMED, generation_in
from evalfleet.errors import BadInput, Halt, ModelError, TransientError, describe
from evalfleet.likelihood import Likelihood, LikelihoodOptions, LikelihoodRequest
from evalfleet.models import Generation, Prompt, Request, template_args
from evalfleet.system.text import opens_thinking

_MOST_CORRECTIONS = 10
_HEAD_START_S = 1.0
_NEARBY_HEAD_START_S = 0.02


@dataclass(frozen=True)
class ServerConnector:
    choice: OnServer
    access: Access

    @classmethod
    def of(cls, choice: OnServer) -> "ServerConnector":
        return cls(choice, access_to(choice))

    @asynccontextmanager
    async def connect(self, budget: Budget | None = None) -> AsyncIterator["ServerModel"]:
        async with aiohttp.ClientSession(
            headers=self.access.headers(),
            # Idle connections are dropped before uvicorn, at 5 seconds, would drop them under a request.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
        ) as session:
            yield ServerModel(self, session)

    def wait_until_healthy(self, say: Callable[[str], None]) -> list[str]:
        """Returns the names of the server's models."""

        async def wait() -> list[str]:
            async with self.connect() as server:
                return await server.healthy(say)

        return asyncio.run(wait())


class ServerModel:
    def __init__(self, connector: ServerConnector, session: aiohttp.ClientSession) -> None:
        self._choice, self._access = connector.choice, connector.access
        self._name = self._choice.name or ""
        self._session = session
        self._dialect = Dialect(self._name, hosted=False)
        self._echo = Echo(self._name, self._access, self.call)
        self._ollama = Ollama(self._name, self._access, self.call)
        self._pulse = Pulse()
        self._has_served = self._template_is_read = False
        self._reading_template = asyncio.Lock()
        self._recovery: asyncio.Task[list[str]] | None = None
        self._may_send = asyncio.Event()
        self._may_send.set()
        self._head_start = (
            _HEAD_START_S if self._access.base_url.startswith("https:") else _NEARBY_HEAD_START_S
        )
        """Seconds for which the next request goes alone, so that a complaint is not made to hundreds."""

    async def generate(self, request: Request) -> Generation:
        return await with_retries(lambda: self._attempt(request))

    async def loglikelihood(
        self, context: Prompt | None, continuations: Sequence[str], **options: Unpack[LikelihoodOptions]
    ) -> list[Likelihood]:
        return await self._echo.score(LikelihoodRequest(context, continuations, **options))

    async def healthy(self, say: Callable[[str], None] | None = None) -> list[str]:
        url, patience = self._access.base_url, self._choice.wait_timeout
        deadline = time.monotonic() + patience
        while True:
            try:
                async with asyncio.timeout(min(patience, 10)):
                    reply, content = await self._exchange(self._access.url("models"), {})
                # A restricted key may be barred from the list alone.
                if reply.status == 401 or (reply.status == 403 and not self._name):
                    problem = "refused the key" if self._access.key else "needs a key"
                    raise Halt(f"The server at {url} {problem}. Check --api-key-env.")
                if reply.status < 500 or reply.status == 501:
                    return _model_names(content)
                cause = f"HTTP {reply.status}"
            except aiohttp.ClientSSLError as error:
                raise BadInput(f"Cannot talk to {url}: {error}") from None
            except (aiohttp.ClientError, TimeoutError) as error:
                cause = self._access.without_key(describe(error))
            if time.monotonic() > deadline:
                raise Halt(
                    f"The server at {url} was not healthy within {patience:g} s ({cause}). "
                    "Check the address and the server, or raise --wait-timeout."
                )
            if say:
                say(f"Waiting up to {patience:g} s (--wait-timeout) for the server at {url}: {cause}")
                say = None
            await asyncio.sleep(0.25)

    async def call(self, url: str, body: Body) -> Any:
        """One attempt, a GET if `body` is empty. Raises `BadInput` if there is no such route or model."""
        timeout = self._choice.request_timeout
        patience = timeout if "stream" in body else unseen_patience(timeout, body)
        try:
            async with self._pulse.within(patience):
                reply, content = await self._exchange(url, body)
        except TimeoutError:
            self._dialect.is_slow = True
            raise TransientError(
                f"The server made no progress in {patience:g} s. If it is only slow, raise --request-timeout."
            ) from None
        except aiohttp.ClientError as error:
            await self._recovered()
            cause = self._access.without_key(describe(error))
            raise TransientError(f"Lost the connection to the server: {cause}") from None
        status = reply.status
        if status in (404, 405) or 300 <= status < 400:
            names = ", ".join((await self._recovered())[:10]) or "none listed"
            raise BadInput(
                f"{url} answered HTTP {status}: {quote(content, self._access)}\nCheck that --base-url ends "
                f"in /v1, and that --model-path is one of the server's models ({names})."
                + " If it takes only chats, add --chat."
                * ("prompt" in body)
            )
        failure = failure_in(status, reply.headers, content, self._name, self._access)
        if isinstance(failure, Barred):
            raise ModelError(str(failure)) if self._has_served else failure.of_key(self._name, self._access)
        if isinstance(failure, Refused):
            await asyncio.sleep(min(failure.retry_after or 0, 60))
            raise TransientError(f"{failure} Give --rpm or --tpm to stay within the server's limit.")
        if status in (502, 503):
            await self._recovered()
        if failure:
            raise failure
        self._has_served = True
        self._pulse.beat()
        return content

    async def _exchange(self, url: str, body: Body) -> tuple[aiohttp.ClientResponse, Any]:
        async with self._session.request(
            "POST" if body else "GET",
            url,
            data=encoded(body) if body else None,
            proxy=self._access.proxy,
            allow_redirects=False,
        ) as reply:
            kind = reply.headers.get("Content-Type", "")
            return reply, await receive(body, kind, reply.content.iter_any(), self._pulse)

    async def _attempt(self, request: Request, corrections: int = 0) -> Generation:
        while not self._may_send.is_set():
            await self._may_send.wait()
        if head_start := self._head_start:
            self._head_start = 0
            self._may_send.clear()
            alone = asyncio.get_running_loop().call_later(head_start, self._may_send.set)
        body = self._dialect.body(request)
        try:
            reply = await self.call(
                self._access.url("completions" if "prompt" in body else "chat/completions"), body
            )
            generation = heed_quirks(body, generation_in(reply, body, self._access))
            if reply.get("system_fingerprint") == OLLAMA:
                await self._ollama.check(body, generation)
            elif generation.finish_reason == "length" and not generation.thinking:
                await self._read_template(request)
            return self._dialect.complete(request, body, generation)
        except Rejected as complaint:
            is_news = self._dialect.body(request) == body
            if corrections == _MOST_CORRECTIONS or not self._dialect.adapt(body, str(complaint)):
                raise ModelError(str(complaint)) from None
            if is_news:
                self._head_start = _HEAD_START_S
        finally:
            if head_start:
                alone.cancel()
                self._may_send.set()
        return await self._attempt(request, corrections + 1)

    async def _read_template(self, request: Request) -> None:
        """If every reply is cut off, only the template shows that they were thinking. vLLM renders it."""
        if isinstance(request.prompt, str) or request.continues:
            return
        async with self._reading_template:
            if self._dialect.always_thinks is None and not self._template_is_read:
                with suppress(BadInput, Halt, ModelError):
                    prompt = await self._echo.render(request.prompt, template_args(request.sampling))
                    self._dialect.always_thinks = opens_thinking(prompt)
                self._template_is_read = True

    async def _recovered(self) -> list[str]:
        """One poll serves every waiting call, and a server's restart uses up none of their attempts."""
        if self._recovery is None or (self._recovery.done() and not self._recovery.exception()):
            self._recovery = asyncio.create_task(self.healthy())
        return await asyncio.shield(self._recovery)


def _model_names(content: Any) -> list[str]:
    try:
        return [str(model["id"]) for model in content["data"]]
    except MALFORMED:
        return []
