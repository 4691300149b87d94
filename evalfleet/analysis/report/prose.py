"""Notes, causes and dates, which are stored for a terminal, as a page words them."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime

from markupsafe import Markup

# Not parsed as JSON: a stored cause is often cut short, and some are Python's spelling of a dict.
_PROVIDERS_BODY = re.compile(
    r"""(?:\[\s*)?\{\s*(["']).*?(?<=["'])(?:message|detail|error)\1:\s*(["'])(?P<said>(?:\\.|(?!\2)[^\\])*)"""
    r"""(?:.*\}(?:\s*\])?(?![,"'])|.*)""",
    re.DOTALL,
)
_SIGNAL = re.compile(r"^Stopped by SIG[A-Z]+\.")
_LONGEST = 4000


def plain(text: str) -> str:
    """With what a provider said in place of its JSON."""
    text = _PROVIDERS_BODY.sub(_said, text[:_LONGEST], count=1) + text[_LONGEST:]
    return _SIGNAL.sub("It was told to stop.", text)


def prose(text: str | None) -> Markup:
    pieces = re.split(r"`([^`\n]+)`", plain(text or ""))
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if at % 2 else piece for at, piece in enumerate(pieces)
    )


def date(moment: str) -> str:
    with suppress(ValueError):
        return f"{datetime.fromisoformat(moment).astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    return moment


def _said(body: re.Match[str]) -> str:
    with suppress(ValueError):
        return str(json.loads(f'"{body["said"]}"'))
    return body["said"]
