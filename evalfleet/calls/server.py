"""The user's own OpenAI-compatible server, through aiohttp: the openai client is too slow here."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import orjson

from evalfleet.calls.retries import with_retries
from evalfleet.calls.serving import Budget, OnServer, read_setting
from evalfleet.errors import BadInput, ContextOverflow, Halt, ModelError, TransientError, describe
from evalfleet.models import Generation, Request
from evalfleet.system.text import split_thinking

# Unless these are sent, vLLM and SGLang use the model's own defaults. A stricter server refuses them.
_EXTENSIONS = ("top_k", "min_p", "repetition_penalty")
_OVERFLOW_SIGNS = (
    "context length",
    "context_length",
    "context size",
    "maximum model length",
    "max_model_len",
)


@dataclass(frozen=True)
class ServerConnector:
    choice: OnServer
    key: str | None = field(repr=False)

    @classmethod
    def of(cls, choice: OnServer) -> "ServerConnector":
        key = read_setting(choice.api_key_env) if choice.api_key_env else None
        if choice.api_key_env and not key:
            raise BadInput("The variable that --api-key-env names is not set, here or in .env.")
        return cls(choice, key)

    @asynccontextmanager
    async def connect(self, budget: Budget | None = None) -> AsyncIterator["ServerModel"]:
        headers = {"Content-Type": "application/json"}
        if self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        async with aiohttp.ClientSession(
            headers=headers,
            # Idle connections are dropped before uvicorn, at 5 seconds, would drop them under a request.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            timeout=aiohttp.ClientTimeout(total=self.choice.request_timeout),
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
        self._choice = connector.choice
        self._key = connector.key
        self._session = session
        self._left_out: set[str] = set()
        self._recovery: asyncio.Task[list[str]] | None = None

    async def generate(self, request: Request) -> Generation:
        return await with_retries(lambda: self._attempt(request))

    async def healthy(self, say: Callable[[str], None] | None = None) -> list[str]:
        url, patience = self._choice.base_url, self._choice.wait_timeout
        deadline = time.monotonic() + patience
        while True:
            try:
                timeout = aiohttp.ClientTimeout(total=min(patience, 10))
                async with self._session.get(
                    f"{url}/models", timeout=timeout, allow_redirects=False
                ) as reply:
                    self._check_key(reply.status)
                    if reply.status < 500 or reply.status == 501:
                        return _model_names(await reply.read())
                    cause = f"HTTP {reply.status}"
            except aiohttp.ClientSSLError as error:
                raise BadInput(f"Cannot talk to {url}: {error}") from None
            except (aiohttp.ClientError, TimeoutError) as error:
                cause = describe(error)
            if time.monotonic() > deadline:
                raise Halt(
                    f"The server at {url} was not healthy within {patience:g} s ({cause}). "
                    "Check the address and the server, or raise --wait-timeout."
                )
            if say:
                say(f"Waiting up to {patience:g} s (--wait-timeout) for the server at {url}: {cause}")
                say = None
            await asyncio.sleep(0.25)

    async def _attempt(self, request: Request) -> Generation:
        chat = not isinstance(request.prompt, str)
        url = f"{self._choice.base_url}/{'chat/completions' if chat else 'completions'}"
        body = self._body(request)
        try:
            async with self._session.post(url, data=orjson.dumps(body), allow_redirects=False) as reply:
                content = await reply.read()
        except TimeoutError:
            raise TransientError(
                f"No answer within {self._choice.request_timeout:g} s. "
                "If the server is only busy, lower --concurrency or raise --request-timeout."
            ) from None
        except aiohttp.ClientError as error:
            await self._recovered()
            raise TransientError(f"Lost the connection to the server: {describe(error)}") from None
        if reply.status == 200:
            return _generation(content, chat)
        text = content.decode(errors="replace")
        text = (text.replace(self._key, "[key]") if self._key else text)[:500]
        if reply.status in (400, 422) and any(name in text and name in body for name in _EXTENSIONS):
            self._left_out.update(_EXTENSIONS)
            return await self._attempt(request)
        raise await self._error(reply, text)

    def _body(self, request: Request) -> dict[str, Any]:
        sampling = request.sampling
        body = {
            "model": self._choice.name,
            "prompt" if isinstance(request.prompt, str) else "messages": request.prompt,
            **{name: value for name, value in sampling.settings().items() if name not in self._left_out},
        }
        if not sampling.stop:
            del body["stop"]
        if request.json_schema:
            schema = {"name": "reply", "schema": request.json_schema, "strict": True}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return body

    async def _error(self, reply: aiohttp.ClientResponse, text: str) -> Exception:
        status, cause = reply.status, f"HTTP {reply.status}: {text}"
        self._check_key(status)
        if status in (404, 405) or 300 <= status < 400:
            names = ", ".join(await self._recovered()) or "none listed"
            return BadInput(
                f"{reply.url} answered {cause}\nCheck that --base-url ends in /v1, and that --model-path "
                f"is one of the server's models ({names})."
            )
        if status == 429:
            if "insufficient_quota" in text:
                return Halt(f"The quota at {self._choice.base_url} is spent: {text}")
            with suppress(ValueError):
                await asyncio.sleep(min(float(reply.headers.get("Retry-After", 0)), 60))
            return TransientError(f"{cause} Give --rpm or --tpm to stay within the server's limit.")
        if any(sign in text.lower() for sign in _OVERFLOW_SIGNS):
            return ContextOverflow(f"{cause} Lower --max-tokens or --num-shots, or serve a longer context.")
        if status in (502, 503):
            await self._recovered()
        return (TransientError if status >= 500 or status in (408, 409) else ModelError)(cause)

    def _check_key(self, status: int) -> None:
        if status in (401, 403):
            problem = "refused the key" if self._key else "needs a key"
            raise Halt(f"The server at {self._choice.base_url} {problem}. Check --api-key-env.")

    async def _recovered(self) -> list[str]:
        """One poll serves every waiting call, and a server's restart uses up none of their attempts."""
        if self._recovery is None or (self._recovery.done() and not self._recovery.exception()):
            self._recovery = asyncio.create_task(self.healthy())
        return await asyncio.shield(self._recovery)


def _model_names(content: bytes) -> list[str]:
    try:
        return [str(model["id"]) for model in orjson.loads(content)["data"]]
    except (ValueError, KeyError, TypeError):
        return []


def _generation(content: bytes, chat: bool) -> Generation:
    try:
        reply = _parse(content)
        choice, usage = reply["choices"][0], reply.get("usage") or {}
        generation = Generation(
            text=(choice["message"].get("content") or "") if chat else choice["text"],
            finish_reason=str(choice.get("finish_reason") or "stop"),
            prompt_tokens=int(usage.get("prompt_tokens") or 0),
            completion_tokens=int(usage.get("completion_tokens") or 0),
        )
        if not isinstance(generation.text, str):
            raise TypeError
        if chat:
            message = choice["message"]
            thinking, generation.text = split_thinking(generation.text)
            generation.thinking = str(
                message.get("reasoning") or message.get("reasoning_content") or thinking
            )
            if message.get("refusal"):
                generation.text, generation.finish_reason = str(message["refusal"]), "refusal"
    except (ValueError, LookupError, TypeError, AttributeError):
        raise TransientError(f"The server's reply is not a completion: {content[:200]!r}") from None
    if generation.finish_reason in ("abort", "error"):
        raise TransientError(f"The server ended the generation with '{generation.finish_reason}'.")
    return generation


def _parse(content: bytes) -> Any:
    try:
        return orjson.loads(content)
    except ValueError:
        # A reply cut off inside a character is not strict JSON, but it is still the model's answer.
        return json.loads(content.decode(errors="replace"))
