"""From a request to tokens and back. Both engines use it, so they read and write the same texts."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from jinja2 import TemplateError

from evalfleet.data.weights import overflow_message
from evalfleet.errors import BadInput, ContextOverflow, ModelError
from evalfleet.likelihood import LikelihoodRequest, Window, continuation_windows, fitted, rolling_windows
from evalfleet.models import Generation, Message, Request
from evalfleet.system.text import cut_at_stop, opens_thinking, split_thinking

T = TypeVar("T")

_OPENING_TURN = Message(role="user", content="Hello.")
_LEAD_IN_TOKENS = 6
_TAIL_CHARACTERS = 200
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


class Codec:
    def __init__(self, tokenizer: Any, context: int | None, end_tokens: int | Iterable[int] | None) -> None:
        """`end_tokens` are those of the model's generation config, which the tokenizer may not know."""
        self._tokenizer = tokenizer
        self._context = context
        ends = [end_tokens] if isinstance(end_tokens, int) else end_tokens or []
        self._end_tokens = frozenset({*ends, tokenizer.eos_token_id} - {None})
        added = tokenizer.added_tokens_decoder.items()
        self._special = {token.content: number for number, token in added if token.special}
        # Thinking tags may be special tokens, and without them the thinking would pass for the answer.
        self._hidden = self._end_tokens | {
            number for text, number in self._special.items() if split_thinking(text) == ("", text)
        }
        self._bos = tokenizer.bos_token_id
        self._starts_with_bos = tokenizer.encode("a")[:1] == [self._bos]
        self._first = tokenizer.eos_token_id if self._bos is None else self._bos

    def with_tokenizer(self, tokenizer: Any) -> "Codec":
        return Codec(tokenizer, self._context, self._end_tokens)

    def encode(self, request: Request) -> Encoded:
        prompt, sampling = request.prompt, request.sampling
        raw = isinstance(prompt, str)
        text = prompt if isinstance(prompt, str) else self._render(prompt, {})
        tokens = self._tokenize(text, add_special_tokens=raw)
        if self._context and len(tokens) + sampling.max_tokens > self._context:
            raise ContextOverflow(overflow_message(len(tokens), sampling.max_tokens, self._context))
        special_stops = {self._special[stop] for stop in sampling.stop if stop in self._special}
        return Encoded(request, tokens, self._end_tokens | special_stops, not raw and opens_thinking(text))

    def windows(self, request: LikelihoodRequest, spare: int) -> list[list[Window]]:
        """For each continuation. A window may be `spare` tokens longer than the context."""
        context, texts = request.context, list(request.continuations)
        limit = self._context and self._context + spare
        if not texts:
            return []
        if context is None:
            named = self._tokenizer.model_max_length
            limit = limit or (named if named < 1e20 else _DEFAULT_WINDOW) + spare
            return [list(rolling_windows(tokens, self._first, limit)) for tokens in self._tokenize_all(texts)]
        if not isinstance(context, str):
            is_begun = bool(context) and context[-1]["role"] == "assistant"
            turn = {"add_generation_prompt": not is_begun, "continue_final_message": is_begun}
            context = self._render(context, {**request.template_args, **turn})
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
        first = self._tokenizer.decode([self._first])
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

    def decode(self, prompt: Encoded, reply: Sequence[int], *, constrained: bool = False) -> Generation:
        """A reply `constrained` by a schema had no way to think, whatever tags it quotes."""
        request = prompt.request
        whole = self._text(prompt, reply)
        text = cut_at_stop(whole, request.sampling.stop)
        stopped = text != whole or not prompt.stop_tokens.isdisjoint(reply[-1:])
        thinking = ""
        if not (isinstance(request.prompt, str) or constrained):
            thinking, text = split_thinking(text, opened=prompt.inside_thinking)
        return Generation(
            text=text,
            finish_reason="stop" if stopped else "length",
            prompt_tokens=len(prompt.tokens),
            completion_tokens=len(reply),
            thinking=thinking,
        )

    def _tokens_of(self, text: str, *, add_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ModelError(f"The prompt is not valid Unicode at character {error.start}.") from None
        tokens: list[int] = self._tokenizer.encode(text, add_special_tokens=add_special_tokens, verbose=False)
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
        if not isinstance(prompt.request.prompt, str):
            return self._spell(reply)
        # Decoded alone, a SentencePiece continuation would lose its leading space.
        lead_in = prompt.tokens[-_LEAD_IN_TOKENS:]
        return self._spell([*lead_in, *reply])[len(self._spell(lead_in)) :]

    def _spell(self, tokens: Sequence[int]) -> str:
        shown = [token for token in tokens if token not in self._hidden]
        return str(self._tokenizer.decode(shown, clean_up_tokenization_spaces=False))

    def _render(self, messages: list[Message], arguments: Mapping[str, Any]) -> str:
        if not self._tokenizer.chat_template:
            raise BadInput(
                f"{self._tokenizer.name_or_path} has no chat template. "
                "Add --no-chat to send it raw prompts, or choose an instruction-tuned model."
            )
        instructions = [message["content"].strip() for message in messages if message["role"] == "system"]
        refusal = "it drops the system message"
        for attempt in (messages, _alternating(messages), _alternating(_without_system(messages))):
            try:
                text: str = self._tokenizer.apply_chat_template(
                    attempt, tokenize=False, **{"add_generation_prompt": True, **arguments}
                )
            except TemplateError as error:
                refusal = str(error)
                continue
            has_system = any(message["role"] == "system" for message in attempt)
            if not has_system or all(instruction in text for instruction in instructions):
                return text
        raise ModelError(f"The model's chat template refuses this conversation: {refusal}")


def _without_system(messages: list[Message]) -> list[Message]:
    return [Message(role="user", content=m["content"]) if m["role"] == "system" else m for m in messages]


def _alternating(messages: list[Message]) -> list[Message]:
    """For a strict template: the user speaks first, and nobody speaks twice in a row."""
    turns: list[Message] = []
    for message in messages:
        if turns and turns[-1]["role"] == message["role"]:
            turns[-1] = Message(
                role=message["role"], content=f"{turns[-1]['content']}\n\n{message['content']}"
            )
        else:
            turns.append(message)
    first = 1 if turns and turns[0]["role"] == "system" else 0
    if first == len(turns) or turns[first]["role"] != "user":
        turns.insert(first, _OPENING_TURN)
    return turns
