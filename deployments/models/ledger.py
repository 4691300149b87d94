"""Which runs use which model. One actor holds it, so every age is read from one clock."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

LAPSES_AFTER_S = 15.0


@dataclass(frozen=True)
class Use:
    model: str
    runs: int
    idle_s: float | None
    """None while a run uses it."""


@dataclass
class _Entry:
    model: str
    environment: dict[str, str]
    last_used: float
    seen: dict[str, float] = field(default_factory=dict)
    """By claim."""


class Ledger:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._began = clock, clock()
        self._entries: dict[str, _Entry] = {}

    def renew(self, app: str, claim: str, model: str, environment: dict[str, str]) -> bool:
        """False if the claim is new, or had lapsed: the application may then be gone."""
        now = self._clock()
        entry = self._entries.setdefault(app, _Entry(model, environment, now))
        was_held = claim in self._live(entry)
        entry.environment = environment
        entry.last_used = entry.seen[claim] = now
        return was_held

    def release(self, app: str, claim: str) -> None:
        if (entry := self._entries.get(app)) and entry.seen.pop(claim, None) is not None:
            entry.last_used = self._clock()

    def forget(self, app: str) -> None:
        self._entries.pop(app, None)

    def environment(self, app: str) -> dict[str, str]:
        return self._entries[app].environment if app in self._entries else {}

    def uses(self) -> dict[str, Use]:
        return {
            app: Use(entry.model, len(self._live(entry)), self.idle_seconds(app))
            for app, entry in self._entries.items()
        }

    def idle_seconds(self, app: str) -> float | None:
        if entry := self._entries.get(app):
            return None if self._live(entry) else self._clock() - entry.last_used
        # A ledger that was restarted gives every run the time to claim again.
        age = self._clock() - self._began
        return age if age >= LAPSES_AFTER_S else None

    def _live(self, entry: _Entry) -> dict[str, float]:
        now = self._clock()
        entry.seen = {claim: seen for claim, seen in entry.seen.items() if now - seen < LAPSES_AFTER_S}
        return entry.seen
