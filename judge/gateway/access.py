"""Where a run's API is, and the key to it."""

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from evalfleet.calls.serving import OnApi, read_setting
from evalfleet.errors import BadInput

_OPENAI = "https://api.openai.com/v1"


@dataclass(frozen=True)
class ApiAccess:
    base_url: str
    key: str | None = field(repr=False)

    def without_key(self, message: str) -> str:
        """Servers echo a key that they reject, whole or with its middle masked."""
        if not self.key:
            return message
        key = re.escape(self.key)
        # A placeholder such as `x` is also a part of ordinary words.
        whole = key if len(self.key) >= 8 else rf"(?<!\w){key}(?!\w)"
        return re.sub(rf"{whole}|{re.escape(self.key[:3])}[\w-]*\*{{3,}}[\w-]*", "[key]", message)


def api_access(choice: OnApi) -> ApiAccess:
    """Reads the environment and `.env` of this process, which has to be the run's driver."""
    base_url = (choice.base_url or read_setting("OPENAI_BASE_URL") or _OPENAI).rstrip("/")
    host = _host_of(base_url)
    key = read_setting(choice.api_key_env)
    if not key and (host.endswith("api.openai.com") or choice.api_key_env != "OPENAI_API_KEY"):
        raise BadInput(
            f"{choice.name} at {base_url} needs a key, and {choice.api_key_env} is not set. "
            "Export it, or put it in a .env file where the run starts."
        )
    if key and not re.fullmatch(r"[!-~]+", key):
        raise BadInput(
            f"{choice.api_key_env} holds a space, a line break or a character outside ASCII. "
            "Copy the key again."
        )
    return ApiAccess(base_url, key)


def _host_of(base_url: str) -> str:
    try:
        parts = urlsplit(base_url)
        is_plain = not (parts.username or parts.password or parts.query or parts.port == 0)
        if parts.scheme in ("http", "https") and parts.hostname and is_plain:
            return parts.hostname
    except ValueError:
        pass
    # Not quoted, since it may hold a password.
    raise BadInput(
        "OPENAI_BASE_URL has to be an address such as http://localhost:8000/v1, with no password or query."
    )
