"""From a request to tokens and back. Both engines use it, so they read and write the same texts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateError

from evalfleet.data.weights import overflow_message
from evalfleet.errors import BadInput, ContextOverflow, ModelError
from evalfleet.models import Generation, Message, Request
from evalfleet.system.text import cut_at_stop, opens_thinking, split_thinking

_OPENING_TURN = Message(role="user", content="Hello.")
_LEAD_IN_TOKENS = 6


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

    def encode(self, request: Request) -> Encoded:
        prompt, sampling = request.prompt, request.sampling
        raw = isinstance(prompt, str)
        text = prompt if isinstance(prompt, str) else self._render(prompt)
        tokens = self._tokenize(text, add_special_tokens=raw)
        if self._context and len(tokens) + sampling.max_tokens > self._context:
            raise ContextOverflow(overflow_message(len(tokens), sampling.max_tokens, self._context))
        special_stops = {self._special[stop] for stop in sampling.stop if stop in self._special}
        return Encoded(request, tokens, self._end_tokens | special_stops, not raw and opens_thinking(text))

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

    def _tokenize(self, text: str, *, add_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ModelError(f"The prompt is not valid Unicode at character {error.start}.") from None
        tokens: list[int] = self._tokenizer.encode(text, add_special_tokens=add_special_tokens, verbose=False)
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

    def _render(self, messages: list[Message]) -> str:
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
                    attempt, tokenize=False, add_generation_prompt=True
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
