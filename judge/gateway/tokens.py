"""What a call counts against a token limit, which is known only roughly before it ends."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

_SMOOTHING = 0.1


@dataclass(slots=True, eq=False)
class Ticket:
    """One request, as the limiter sees it."""

    prompt_guess: float
    max_tokens: int
    started: float = 0.0
    reserved: float = 0.0
    usage: tuple[int, int] | None = None
    """Prompt and completion tokens, once the API has reported them."""
    refused: bool = False


class TokenCounter:
    """Some APIs count the tokens used, some the tokens asked for, and none says which.

    The first is assumed until a refusal shows otherwise. With short verdicts the two differ severalfold.
    """

    def __init__(self) -> None:
        self.unused_share = 0.0
        """How much of the unused `max_tokens` the API counts."""
        self._overdrafts = 0
        """Calls that went beyond what an API that counts the maximum would take."""
        self._asked: deque[tuple[float, float]] = deque()
        self._asked_in_second = 0.0
        self._observed = 0
        self._prompt_scale = 1.0
        self._completion_share = 1.0

    def count(self, ticket: Ticket) -> float:
        used, unused = self._split(ticket)
        return used + self.unused_share * unused

    def count_with_margin(self, ticket: Ticket) -> float:
        """Allows for a reply that is still being written to turn out half as long again as usual."""
        overrun = 0 if ticket.usage else min(0.5 * self._completion_share, 1 - self._completion_share)
        return self.count(ticket) + (1 - self.unused_share) * overrun * ticket.max_tokens

    def note_start(self, ticket: Ticket, per_second: float) -> int:
        """Which overdraft this call is, or 0 if the last second's calls fit even at their maximum."""
        asked = sum(self._split(ticket))
        self._asked.append((ticket.started, asked))
        self._asked_in_second += asked
        while self._asked[0][0] <= ticket.started - 1:
            self._asked_in_second -= self._asked.popleft()[1]
        if self.unused_share == 1 or self._asked_in_second <= per_second:
            return 0
        self._overdrafts += 1
        return self._overdrafts

    def assume_least(self) -> None:
        if self.unused_share:
            self.unused_share, self._overdrafts = 0.0, 0

    def observe(self, ticket: Ticket, prompt_tokens: int, completion_tokens: int) -> None:
        ticket.usage = prompt_tokens, completion_tokens
        self._observed += 1
        weight = max(_SMOOTHING, 1 / self._observed)
        self._prompt_scale += weight * (prompt_tokens / ticket.prompt_guess - self._prompt_scale)
        self._completion_share += weight * (completion_tokens / ticket.max_tokens - self._completion_share)

    def explain(self, accepted: Sequence[Ticket], refused: Ticket, allowance: float) -> bool:
        """`accepted` used up `allowance`. Whether that shows the API to count more than was thought."""
        used = sum(self._split(ticket)[0] for ticket in accepted)
        unused = sum(self._split(ticket)[1] for ticket in accepted)
        refused_used, refused_unused = self._split(refused)
        least = used + refused_used
        if not (unused and least < 0.85 * allowance < least + unused + refused_unused):
            # The tokens used were reason enough, or all those asked for were not.
            return False
        share = (allowance - used) / unused
        # An API that had an allowance saved up accepts up to twice as much in one second.
        share = 1.0 if share > 0.3 else share
        is_news = share > self.unused_share + 0.1
        self.unused_share = max(self.unused_share, share)
        return is_news

    def _split(self, ticket: Ticket) -> tuple[float, float]:
        """Tokens used and left unused. Until they are reported, as in recent calls."""
        prompt, completion = ticket.usage or (
            ticket.prompt_guess * self._prompt_scale,
            ticket.max_tokens * self._completion_share,
        )
        return prompt + completion, max(0, ticket.max_tokens - completion)
