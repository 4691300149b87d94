"""What an agent remembers about one user between sessions. A method of `tasks.collab` is a subclass."""

from collections.abc import Sequence
from typing import Any, Protocol, TypedDict

from evalfleet.models import Message


class Reward(TypedDict):
    """How the user took one of the agent's replies, judged from the user's next message."""

    turn: int
    """The turn of that reply, from 1."""
    label: str | None
    confidence: float | None
    reward: float | None
    """None when the judge's label could not be read."""


class Ask(Protocol):
    async def __call__(self, instruction: str, messages: Sequence[Message] = ()) -> str:
        """The agent's own model's reply to `instruction`, with as much of `messages` quoted as fits."""


class Memory:
    """Remembers nothing. Each session gets a new instance, so only `state` carries over."""

    def __init__(self, state: dict[str, Any], ask: Ask) -> None:
        self.state = state
        """As the user's last session left it, or empty. It is stored as JSON."""
        self.ask = ask

    async def recall(self, messages: list[Message]) -> str:
        """Text for the agent's system prompt, before each reply. The last message is the user's."""
        return ""

    async def learn(self, messages: list[Message]) -> None:
        """Updates `state` from the session that has just ended."""

    async def on_reward(self, reward: Reward, messages: list[Message]) -> None:
        """Called on each follow-up, which ends `messages`. Overriding it makes the agent wait for labels."""

    def make_room(self) -> int:
        """Called when the agent's prompt does not fit. Returns how many remembered turns it gave up.

        With 0, the conversation loses its own oldest turn instead.
        """
        return 0
