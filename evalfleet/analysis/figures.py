"""How numbers are written, in the terminal and in reports."""

import json
import re
from collections.abc import Mapping
from typing import Any

MISSING = "-"


def figure(value: float | None, form: str = ".3f") -> str:
    """Never a negative zero."""
    return MISSING if value is None else format(value, re.sub(r"^\+?", r"\g<0>z", form))


def with_interval(estimate: Mapping[str, Any], form: str = ".3f") -> str:
    if estimate["low"] is None:
        return figure(estimate["value"], form)
    value, low, high = (figure(estimate[name], form) for name in ("value", "low", "high"))
    return f"{value} [{low}, {high}]"


def dollars(amount: float | None) -> str:
    return MISSING if amount is None else f"${amount:,.{2 if amount >= 1 else 4}f}"


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def p_text(p_value: float) -> str:
    return "p < 0.0001" if p_value < 0.0001 else f"p = {p_value:.{3 if 0.04 < p_value < 0.06 else 2}g}"


def setting_text(value: Any) -> str:
    if value is None:
        return MISSING
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


CONVERSATION_METRICS = {
    "success_rate": ("Success rate", ".3f"),
    "timeout_rate": ("Timeout rate", ".3f"),
    "user_tokens": ("User tokens", ".1f"),
    "enforcements": ("Enforcements", ".2f"),
    "turns": ("Turns", ".2f"),
    "reward": ("Mean reward", "+.3f"),
    "success_trend": ("Success trend", "+.3f"),
    "user_tokens_trend": ("User tokens trend", "+.1f"),
    "enforcements_trend": ("Enforcements trend", "+.2f"),
}
"""Their titles and formats."""
