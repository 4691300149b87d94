"""From a request to tokens and back. Both engines use it, so they read and write the same texts."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from deployments.engines import chat
from evalfleet.data.weights import overflow_message
from evalfleet.errors import BadInput, ContextOverflow, ModelError
from evalfleet.likelihood import LikelihoodRequest, Window, continuation_windows, fitted, rolling_windows
from evalfleet.models import Generation, Request, ToolCall, template_args
from evalfleet.system.text import cut_at_stop, opens_thinking, split_thinking

T = TypeVar("T")
CallFinder = Callable[[str], tuple[str, list[ToolCall]]]
"""From an answer with its special tokens to the rest of it and its calls."""

_LEAD_IN_TOKENS = 6
_TAIL_CHARACTERS = 200
_THINKING_FIELDS = ("thinking", "reasoning_content")
# As in lm-evaluation-harness, for a model that names no context.
_DEFAULT_WINDOW = 2048
# One thread, so that requests reach the engine in the order in which they came.
_TOKENISING = ThreadPoolExecutor(1, thread_name_prefix="tokenising")


async def off_the_loop(encode: Callable[..., T], *arguments: Any) -> T:
    """A batch of long prompts takes seconds, and a replica that is silent for long is taken for dead."""
    return await asyncio.wrap_future(_TOKENISING.submit(encode, *arguments))


@dataclass(frozen=True, slots=True)
class Encoded:
    request: Request
    tokens: list[int]
    stop_tokens: frozenset[int]
    inside_thinking: bool
    cut_tokens: int


class Codec:
    def __init__(self, tokenizer: Any, context: int | None, end_tokens: int | Iterable[int] | None) -> None:
        """`end_tokens` are those of the model's generation config, which the tokenizer may not know."""
        self.tokenizer = tokenizer
        self._context = context
        ends = [end_tokens] if isinstance(end_tokens, int) else end_tokens or []
        self._end_tokens = frozenset({*ends, tokenizer.eos_token_id} - {None})
        added = tokenizer.added_tokens_decoder.items()
        self._special = {token.content: number for number, token in added if token.special}
        # Thinking tags may be special tokens, and a raw reply keeps those for its grader.
        self._hidden = {
            number: text for text, number in self._special.items() if split_thinking(text) == ("", text)
        }
        self._layout = _declared_layout(tokenizer)
        self._bos = tokenizer.bos_token_id
        self._starts_with_bos = tokenizer.encode("a")[:1] == [self._bos]
        self._first = tokenizer.eos_token_id if self._bos is None else self._bos

    def with_tokenizer(self, tokenizer: Any) -> "Codec":
        return Codec(tokenizer, self._context, self._end_tokens)

    def encode(self, request: Request) -> Encoded:
        prompt, sampling = request.prompt, request.sampling
        if sampling.extra_body:
            raise BadInput("--extra-body is for servers and APIs. Leave it out, or give --base-url.")
        if isinstance(prompt, str):
            if sampling.reasoning_effort or request.tools:
                asked = "A call with tools" if request.tools else "--reasoning-effort"
                raise BadInput(f"{asked} needs a chat, and this task sends raw prompts. Add --chat.")
            tokens, is_thinking = self._tokenize(prompt, add_special_tokens=True), False
        else:
            text = chat.render(
                self.tokenizer,
                prompt,
                template_args(sampling),
                continues=request.continues,
                tools=request.tools,
            )
            tokens, is_thinking = self._tokenize(text, add_special_tokens=False), opens_thinking(text)
        cut = max(0, len(tokens) + sampling.max_tokens - self._context) if self._context else 0
        if cut >= (len(tokens) if request.trim else 1):
            raise ContextOverflow(overflow_message(len(tokens), sampling.max_tokens, self._context or 0))
        special_stops = {self._special[stop] for stop in sampling.stop if stop in self._special}
        return Encoded(request, tokens[cut:], self._end_tokens | special_stops, is_thinking, cut)

    def windows(self, request: LikelihoodRequest, spare: int) -> list[list[Window]]:
        """For each continuation. A window may be `spare` tokens longer than the context."""
        context, texts = request.context, list(request.continuations)
        limit = self._context and self._context + spare
        if not texts:
            return []
        if context is None:
            named = self.tokenizer.model_max_length
            limit = limit or (named if named < 1e20 else _DEFAULT_WINDOW) + spare
            return [list(rolling_windows(tokens, self._first, limit)) for tokens in self._tokenize_all(texts)]
        if not isinstance(context, str):
            is_begun = bool(context) and context[-1]["role"] == "assistant"
            context = chat.render(self.tokenizer, context, request.template_args, continues=is_begun)
        return [[fitted(window, limit, trim=request.trim)] for window in self._continuations(context, texts)]

    def _continuations(self, context: str, texts: list[str]) -> list[Window]:
        if not (head := context.rstrip()):
            wholes = [self._tokens_of(context + text, add_special_tokens=False) for text in texts]
            wholes = [whole if whole[:1] == [self._first] else [self._first, *whole] for whole in wholes]
            return [Window(whole, len(whole) - 1) for whole in wholes]
        # Tokenising the whole context again for each choice would take longer than a GPU does to read it.
        tail = context[max(0, len(head) - _TAIL_CHARACTERS) :]
        start, tail_tokens = self._tokenize_all([head, tail.rstrip()])
        if start[-_LEAD_IN_TOKENS:] != tail_tokens[-_LEAD_IN_TOKENS:]:
            return continuation_windows(context, texts, self._tokenize_all)
        ends = continuation_windows(tail, texts, self._tokenize_all)
        return [Window(start + end.tokens[len(tail_tokens) :], end.scored) for end in ends]

    def _tokenize_all(self, texts: list[str]) -> list[list[int]]:
        first = self.tokenizer.decode([self._first])
        return [self._tokens_of(text, add_special_tokens=not text.startswith(first)) for text in texts]

    def reaches_stop(self, prompt: Encoded, reply: Sequence[int]) -> bool:
        """Whether the last token ends the reply."""
        if reply[-1] in prompt.stop_tokens:
            return True
        stops = prompt.request.sampling.stop
        if not stops:
            return False
        # The tail is cheap to decode but may begin inside a character, so the whole text has the last word.
        tail = reply[-max(len(stop.encode()) for stop in stops) - _LEAD_IN_TOKENS :]
        texts = (self._text(prompt, tokens) for tokens in (tail, reply))
        return all(any(stop in text for stop in stops) for text in texts)

    def decode(
        self,
        prompt: Encoded,
        reply: Sequence[int],
        *,
        constrained: bool = False,
        find_calls: CallFinder | None = None,
    ) -> Generation:
        """A reply `constrained` by a schema had no way to think, whatever tags it quotes."""
        request = prompt.request
        whole = self._text(prompt, reply)
        text = cut_at_stop(whole, request.sampling.stop)
        stop = next((stop for stop in request.sampling.stop if whole.startswith(stop, len(text))), None)
        thinking, cut_off = "", not stop and prompt.stop_tokens.isdisjoint(reply[-1:])
        if not (isinstance(request.prompt, str) or constrained):
            thinking, text = split_thinking(text, opened=prompt.inside_thinking, cut_off=cut_off)
            if self._layout and not (thinking or find_calls or request.continues):
                thinking, text = self._split_as_declared(prompt, text)
        text, calls = find_calls(text) if find_calls else (text, [])
        # Only now, because channels and calls are marked with them.
        for number in self._hidden.keys() & reply:
            text, thinking = (each.replace(self._hidden[number], "") for each in (text, thinking))
        return Generation(
            text=text,
            finish_reason="length" if cut_off else "stop",
            prompt_tokens=len(prompt.tokens),
            completion_tokens=len(reply),
            thinking=thinking,
            tool_calls=calls,
            stop_string=stop,
            cut_tokens=prompt.cut_tokens,
        )

    def _split_as_declared(self, prompt: Encoded, text: str) -> tuple[str, str]:
        parts = self.tokenizer.parse_response(text, self._layout, prefix=prompt.tokens)
        thinking = "".join(part for name in _THINKING_FIELDS for part in parts.get(name) or ())
        return (thinking, "".join(parts.get("content") or ())) if thinking else ("", text)

    def _tokens_of(self, text: str, *, add_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ModelError(f"The prompt is not valid Unicode at character {error.start}.") from None
        tokens: list[int] = self.tokenizer.encode(text, add_special_tokens=add_special_tokens, verbose=False)
        return tokens

    def _tokenize(self, text: str, *, add_special_tokens: bool) -> list[int]:
        tokens = self._tokens_of(text, add_special_tokens=add_special_tokens)
        if self._starts_with_bos:
            first = next((at for at, token in enumerate(tokens) if token != self._bos), len(tokens))
            tokens = [self._bos, *tokens[first:]]
        if not tokens:
            raise ModelError("The prompt is empty, so the model has nothing to continue.")
        return tokens

    def _text(self, prompt: Encoded, reply: Sequence[int]) -> str:
        if not (isinstance(prompt.request.prompt, str) or prompt.request.continues):
            return self._spell(reply)
        # Decoded alone, a SentencePiece continuation would lose its leading space.
        lead_in = prompt.tokens[-_LEAD_IN_TOKENS:]
        return self._spell([*lead_in, *reply])[len(self._spell(lead_in)) :]

    def _spell(self, tokens: Sequence[int]) -> str:
        shown = [token for token in tokens if token not in self._end_tokens]
        return str(self.tokenizer.decode(shown, clean_up_tokenization_spaces=False))


def _declared_layout(tokenizer: Any) -> dict[str, Any] | None:
    """Newer checkpoints say how they mark thinking. No part is required, since a reply may be cut off."""
    declared = getattr(tokenizer, "response_template", None) or {}
    fields = {
        name: field | {"optional": True}
        for name, field in declared.get("fields", {}).items()
        if name in (*_THINKING_FIELDS, "content")
    }
    return declared | {"fields": fields} if fields.keys() & _THINKING_FIELDS else None
