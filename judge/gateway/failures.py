"""Sorting an API's errors by what to do about them."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from evalfleet.errors import ContextOverflow, Halt, ModelError, TransientError
from judge.gateway.calls import Caller

_LONGEST_PAUSE = 600.0
_SPENT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_not_active|billing_hard_limit|spend_limit_exceeded"
)
_BAD_KEY = re.compile(r"invalid_api_key|api key not valid|incorrect api key")
_NO_MODEL = re.compile(
    r"model_not_found|model_decommissioned|invalid[_ ]model"
    r"|\bmodel\b\W+(\S+ )?(has been|was|is) (deprecated|retired|decommissioned|shut down)"
)
_OVERFLOW = re.compile(
    r"context[_ ](length|window|size)|maximum (model|context) length|max_model_len"
    r"|prompt is too long|too many tokens"
)
_FLAGGED = re.compile(r"moderation|flagged|content[_ ](filter|policy)")


class Refused(TransientError):
    """A 429 that waiting cures, or a 503 that says how long to wait."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Unreachable(TransientError):
    """No connection was made, so nothing was sent."""


class Rejected(ModelError):
    """A request that the API will not take in this form."""


def sort_failure(caller: Caller, status: int, body: Any, headers: Mapping[str, str]) -> ModelError | Halt:
    said = _quote(caller, status, body)
    text = said.lower()
    model, where, key = caller.choice.name, caller.access.base_url, caller.choice.api_key_env
    if status == 402 or _SPENT.search(text):
        return Halt(f"The quota at {where} is spent ({said}). Add credit or raise its limit, then resume.")
    retry_after = _retry_after(headers)
    if status == 429 or (status == 503 and retry_after):
        return _sort_refusal(caller, said, retry_after)
    if status >= 500 or status in (408, 409):
        return TransientError(said)
    if status in (404, 410) or _NO_MODEL.search(text):
        return Halt(
            f"{where} has no model {model}: it is retired or unknown, or the address is wrong ({said}). "
            "Name a current model, and check that the address ends as the API's does, usually in /v1."
        )
    if status == 401 or _BAD_KEY.search(text) or (status == 403 and not _FLAGGED.search(text)):
        cause = f"rejected the key in {key}" if caller.access.key else "needs a key"
        return Halt(f"{where} {cause} ({said}). Set {key} to a key that may use {model}, then resume.")
    if status == 413 or _OVERFLOW.search(text):
        return ContextOverflow(said)
    return Rejected(said)


def _sort_refusal(caller: Caller, said: str, retry_after: float | None) -> ModelError | Halt:
    if "request too large" in said.lower():
        return ModelError(f"One request exceeds the whole token limit: ask for fewer tokens ({said})")
    if retry_after and retry_after > _LONGEST_PAUSE:
        return Halt(
            f"{caller.access.base_url} asks for a pause of {retry_after / 60:.0f} minutes ({said}). "
            "Resume after that."
        )
    return Refused(said, retry_after)


def _quote(caller: Caller, status: int, body: Any) -> str:
    if isinstance(body, dict) and body.get("message"):
        labels = dict.fromkeys(str(body[name]) for name in ("code", "type", "param") if body.get(name))
        body = f"[{', '.join(labels)}] {body['message']}" if labels else body["message"]
    return f"HTTP {status}: " + " ".join(caller.access.without_key(str(body or "")).split())[:500]


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (seconds := float(headers[name]) * unit) < math.inf:
                return seconds
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
