"""The flags that overrule a task's own `Sampling`. Unset, they change nothing."""

import json
import re
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, Field, create_model

from evalfleet.models import Sampling
from evalfleet.options.marks import Mark, later_value
from evalfleet.options.values import Name, Settings, named_values

_FLAGGED = [field for field in fields(Sampling) if field.metadata]
_HAS_FLAG = {"max_tokens", "temperature", "top_p", "seed", "stop", *(field.name for field in _FLAGGED)}
_FLAG_FOR = {name: name.replace("_", "-") for name in _HAS_FLAG} | {
    "max_completion_tokens": "max-tokens",
    "chat_template_kwargs": "chat-template-arg",
    "model": "model-path",
    "n": "repeats",
    "api_key": "api-key-env",
}
_THE_TASKS = {"messages", "prompt", "tools", "echo", "stream", "chat_template", "tokenize"}

# The `Sampling` that they make is compared on resuming.
_OPERATIONAL, _LATER = Mark.OPERATIONAL, Mark.LATER


def _check_stops(stops: list[str]) -> list[str]:
    if len(stops) > 1 and "none" in stops:
        raise ValueError("`none` goes alone")
    return stops


def _check_template_args(settings: list[str]) -> list[str]:
    for name in named_values(settings).keys() & _THE_TASKS:
        raise ValueError(f"{name} is evalfleet's to set")
    return settings


def _check_extra_body(text: str) -> str:
    try:
        body = json.loads(text)
        json.dumps(body, allow_nan=False)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise ValueError("""expected a JSON object, such as '{"verbosity": "low"}'""")
    for name in body:
        if name in _FLAG_FOR:
            raise ValueError(f"{name} has a flag of its own: give --{_FLAG_FOR[name]}")
        if name in _THE_TASKS:
            raise ValueError(f"{name} is evalfleet's to set")
    return text


if TYPE_CHECKING:
    _FromFields = Settings
else:
    _FromFields = create_model(
        "_FromFields",
        __base__=Settings,
        __doc__="Generation",
        __module__=__name__,
        **{
            field.name: (Annotated[field.type | None, Field(**field.metadata), _OPERATIONAL, _LATER], None)
            for field in _FLAGGED
        },
    )


class SamplingOptions(_FromFields):
    """Generation"""

    stop: Annotated[list[Name], AfterValidator(_check_stops), _OPERATIONAL, _LATER] = []  # noqa: RUF012
    r"""Strings that end a reply, in place of the task's; `none` for no stops. \n is a line break."""
    chat_template_arg: Annotated[list[str], AfterValidator(_check_template_args), _OPERATIONAL, _LATER] = []  # noqa: RUF012
    """NAME=VALUE for the chat template, such as enable_thinking=false."""
    extra_body: Annotated[
        Annotated[str, AfterValidator(_check_extra_body)] | None, _OPERATIONAL, _LATER, Mark.COMMAND_LINE_ONLY
    ] = None
    """A JSON object of further fields for each request. It is stored with the run."""


def with_flags(sampling: Sampling, options: SamplingOptions) -> Sampling:
    given: dict[str, Any] = {field.name: later_value(options, field.name) for field in _FLAGGED}
    if stops := later_value(options, "stop"):
        given["stop"] = () if stops == ["none"] else tuple(map(_unescaped, stops))
    if settings := later_value(options, "chat_template_arg"):
        given["chat_template_kwargs"] = {**(sampling.chat_template_kwargs or {}), **named_values(settings)}
    if text := later_value(options, "extra_body"):
        given["extra_body"] = {**(sampling.extra_body or {}), **json.loads(text)} or None
    return replace(sampling, **{name: value for name, value in given.items() if value not in (None, "")})


def _unescaped(stop: str) -> str:
    return re.sub(r"\\([n\\])", lambda escape: "\n" if escape[1] == "n" else "\\", stop)
