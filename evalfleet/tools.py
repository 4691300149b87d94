"""The loop of call, result and reply, over typed Python functions."""

import asyncio
import inspect
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from evalfleet.errors import BadInput
from evalfleet.models import Message, Prompt, Request, ToolCall, ToolMessage
from evalfleet.task import Context, Solution


async def solve_with_tools(
    context: Context, prompt: Prompt, functions: Sequence[Callable[..., Any]], *, max_turns: int = 10
) -> Solution:
    """Lets the model call the functions until it replies with no call, or has replied `max_turns` times.

    It is shown each one's name, docstring and parameters, and is told of a bad call or a `ValueError`.
    Any other exception fails the sample. The solution's `prompt` is the transcript up to its `response`.
    """
    tools = {function.__name__: _Tool(function) for function in functions}
    if len(tools) < len(functions) or max_turns < 1:
        raise BadInput("Each tool needs a name of its own, and `max_turns` has to be at least 1.")
    offered = [tool.definition for tool in tools.values()]
    messages = [Message(role="user", content=prompt)] if isinstance(prompt, str) else list(prompt)
    solution = Solution(prompt=messages, response="", finish_reason="max_turns")
    conversation = uuid.uuid4().hex
    for turns_left in reversed(range(max_turns)):
        request = Request(list(messages), context.sampling, conversation=conversation, tools=offered)
        reply = await context.model.generate(request)
        solution.prompt_tokens += reply.prompt_tokens
        solution.completion_tokens += reply.completion_tokens
        solution.thinking = f"{solution.thinking}\n\n{reply.thinking}".strip()
        if not reply.tool_calls:
            solution.response, solution.finish_reason = reply.text, reply.finish_reason
            break
        messages.append(ToolMessage(role="assistant", content=reply.text, tool_calls=reply.tool_calls))
        for call in reply.tool_calls if turns_left else ():
            result = await _result_of(call, tools)
            messages.append(ToolMessage(role="tool", content=result, tool_call_id=call["id"]))
    return solution


class _Tool:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._adapter: TypeAdapter[Any] = TypeAdapter(function)  # type: ignore[arg-type]
        about = {"name": function.__name__, "description": inspect.getdoc(function) or ""}
        self.definition = {
            "type": "function",
            "function": about | {"parameters": self._adapter.json_schema()},
        }

    async def call(self, arguments: str) -> Any:
        # Validating a function's arguments calls it. In a thread, a slow one holds up no other sample.
        result = await asyncio.to_thread(self._adapter.validate_json, arguments.strip() or "{}")
        return await result if inspect.isawaitable(result) else result


async def _result_of(call: ToolCall, tools: dict[str, _Tool]) -> str:
    name = call["function"]["name"]
    if name not in tools:
        return f"Error: there is no tool {name!r}. The tools are: {', '.join(tools)}."
    try:
        result = await tools[name].call(call["function"]["arguments"])
    except ValidationError as error:
        faults = (
            f"{'.'.join(map(str, each['loc'])) or 'arguments'}: {each['msg']}" for each in error.errors()
        )
        return f"Error: {'; '.join(faults)}"
    except ValueError as error:
        return f"Error: {error}"
    return result if isinstance(result, str) else to_json(result, fallback=str).decode()
