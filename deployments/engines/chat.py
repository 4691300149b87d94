"""A conversation through the model's chat template."""

import inspect
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from jinja2 import TemplateError

from evalfleet.errors import BadInput, ModelError
from evalfleet.models import Message

_OPENING_TURN = Message(role="user", content="Hello.")


def template_of(tokenizer: Any, tools: Sequence[Mapping[str, Any]] = ()) -> str:
    if not tokenizer.chat_template:
        raise BadInput(
            f"{tokenizer.name_or_path} has no chat template. "
            "Add --no-chat to send it raw prompts, or choose an instruction-tuned model."
        )
    return str(tokenizer.get_chat_template(tools=tools or None))


def render(
    tokenizer: Any,
    messages: list[Message],
    arguments: Mapping[str, Any],
    *,
    continues: bool,
    tools: Sequence[Mapping[str, Any]] = (),
) -> str:
    """Changes the conversation only as far as the template demands."""
    _check_understood(tokenizer, arguments, tools)
    turn = {"add_generation_prompt": not continues, "continue_final_message": continues}
    messages = [_with_parsed_calls(message) for message in messages]
    instructions = [message["content"].strip() for message in messages if message["role"] == "system"]
    refusal = "it drops the system message"
    for attempt in (messages, _alternating(messages), _alternating(_without_system(messages))):
        try:
            text: str = tokenizer.apply_chat_template(
                attempt, tools=list(tools) or None, tokenize=False, **turn, **arguments
            )
        except TemplateError as error:
            refusal = str(error)
            continue
        has_system = any(message["role"] == "system" for message in attempt)
        if not has_system or all(instruction in text for instruction in instructions):
            return text
    raise ModelError(f"The model's chat template refuses this conversation: {refusal}")


def _check_understood(
    tokenizer: Any, arguments: Mapping[str, Any], tools: Sequence[Mapping[str, Any]]
) -> None:
    """A template passes over what it has no use for."""
    template, name = template_of(tokenizer, tools), tokenizer.name_or_path
    if tools and not re.search(r"\btools\b", template):
        raise BadInput(f"The chat template of {name} has no place for tools. Choose a model that calls them.")
    for argument in arguments:
        is_ours = (
            argument == "messages" or argument in inspect.signature(tokenizer.apply_chat_template).parameters
        )
        if is_ours or not re.search(rf"\b{re.escape(argument)}\b", template):
            flag = (
                "--reasoning-effort" if argument == "reasoning_effort" else f"--chat-template-arg {argument}"
            )
            raise BadInput(f"The chat template of {name} takes no {argument}. Leave {flag} out.")


def _with_parsed_calls(message: Any) -> Any:
    """Templates expect a call's arguments as an object, where OpenAI's form has them as text."""
    calls = [{**call, "function": dict(call["function"])} for call in message.get("tool_calls") or ()]
    for call in calls:
        with suppress(ValueError):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"] or "{}")
    return {**message, "tool_calls": calls} if calls else message


def _without_system(messages: list[Message]) -> list[Message]:
    return [Message(role="user", content=m["content"]) if m["role"] == "system" else m for m in messages]


def _alternating(messages: list[Message]) -> list[Message]:
    """For a strict template: the user speaks first, and nobody speaks twice in a row."""
    turns: list[Message] = []
    for message in messages:
        is_plain = bool(turns) and {*turns[-1], *message} == {"role", "content"}
        if is_plain and turns[-1]["role"] == message["role"]:
            turns[-1] = Message(
                role=message["role"], content=f"{turns[-1]['content']}\n\n{message['content']}"
            )
        else:
            turns.append(message)
    first = 1 if turns and turns[0]["role"] == "system" else 0
    if first == len(turns) or turns[first]["role"] != "user":
        turns.insert(first, _OPENING_TURN)
    return turns
