"""When the next request may start. Arithmetic only: every method is told the time."""

import math
from collections import deque
from dataclasses import dataclass

from judge.gateway.tokens import Ticket, TokenCounter

HEADROOM = 0.96
"""The share of a limit that is used. The rest absorbs uneven delays on the way to the API."""
CATCH_UP = 0.02
"""Seconds by which a timer may be late without that time being lost."""

_MINUTE = 60.0

# In seconds.
_FIRST_GAPS = (0.0, 0.1, 0.5)
_FIRST_OVERDRAFT_GAP = 0.15
_SPARE_SECONDS = 0.05
_RECONNECT_AFTER = 0.5
_LONGEST_BACKOFF = 16.0
_ONCE_IN_A_WHILE = 4.0
_LESSONS_LAST = 300.0

_HEAD_START = 20
"""Once an API has answered without naming a limit, requests go as fast as if this many had started."""
_NEARLY = 0.9
_MANY = 100
"""Requests a second from which one more or less is within the headroom."""


@dataclass(frozen=True)
class Limits:
    rpm: float | None = None
    tpm: float | None = None


class Pace:
    """Spaces requests evenly, since a limit by the minute may be enforced by the second."""

    def __init__(self) -> None:
        self.limits = Limits()
        self._counter = TokenCounter()
        self._recent: deque[Ticket] = deque()
        self._request_time = self._token_time = -math.inf
        self._tokens_owed = self._tokens_spare = 0.0
        self._is_answering = False
        self._started = 0
        # What refusals have taught.
        self._paused_until = self._reviewed_at = self._last_refusal = -math.inf
        self._unreviewed: Ticket | None = None
        self._refusals_in_a_row = 0
        self._rate_refused = math.inf
        self._whole_seconds = False

    def ready_at(self, ticket: Ticket, now: float) -> float:
        if now < self._paused_until:
            return self._paused_until
        if self._unreviewed:
            self._review(self._unreviewed, now)
        elif now > self._last_refusal + _LESSONS_LAST:
            self._whole_seconds = False
            self._counter.assume_least()
        paced = max(self._next_request(now), self._next_tokens())
        return paced if paced > now else self._room_in_second(ticket, now)

    def start(self, ticket: Ticket, now: float) -> None:
        ticket.started, ticket.reserved = now, self._counter.count(ticket)
        self._request_time = _counted_from(self._next_request(now), now)
        self._token_time = _counted_from(self._next_tokens(), now)
        self._tokens_owed = ticket.reserved
        self._started += 1
        if overdrafts := self._counter.note_start(ticket, (self.limits.tpm or math.inf) / _MINUTE):
            # If the API counts the maximum it refuses this one, and few others should be on their way.
            self._paused_until = now + _FIRST_OVERDRAFT_GAP / overdrafts
        self._recent.append(ticket)
        while self._recent[0].started < now - _MINUTE:
            self._recent.popleft()

    def accept(self, ticket: Ticket, usage: tuple[int, int] | None, now: float) -> None:
        self._is_answering = True
        if ticket.started >= self._reviewed_at:
            self._refusals_in_a_row = 0
        if usage:
            self._counter.observe(ticket, *usage)
            self._settle(self._counter.count(ticket) - ticket.reserved, now)

    def reject(self, ticket: Ticket, now: float) -> None:
        """The API turned it down for its form, and may do so with the next: no hurry yet."""
        if not self._is_answering:
            self._started = 0
        self._settle(-ticket.reserved, now)

    def lose_contact(self, ticket: Ticket, now: float) -> None:
        """One request at a time tries whether the API is back."""
        self._is_answering = False
        self.reject(ticket, now)
        self._paused_until = max(self._paused_until, now + _RECONNECT_AFTER)

    def refuse(self, ticket: Ticket, retry_after: float | None, now: float) -> None:
        """A 429. Requests that were already on their way when it came are part of the same event."""
        ticket.refused = True
        self.reject(ticket, now)
        if ticket.started >= self._reviewed_at:
            self._refusals_in_a_row += self._unreviewed is None
            self._unreviewed = ticket
        backoff = min(_LONGEST_BACKOFF, 0.125 * 2 ** min(self._refusals_in_a_row, 10))
        if retry_after is None or self._refusals_in_a_row > 2:
            retry_after = max(retry_after or 0, backoff)
        self._paused_until = max(self._paused_until, now + max(retry_after, CATCH_UP))

    def rpm_after_refusal(self, now: float) -> float | None:
        """A little below the rate that was refused, then slowly past it, then gone."""
        elapsed = now - self._reviewed_at
        if elapsed > _MINUTE or self._rate_refused == math.inf:
            return None
        return _MINUTE * self._rate_refused * (0.96 + (elapsed / 25) ** 3)

    def _next_request(self, now: float) -> float:
        rpm = min(self.limits.rpm or math.inf, self.rpm_after_refusal(now) or math.inf)
        return self._request_time + max(_MINUTE / (rpm * HEADROOM), self._opening_gap())

    def _opening_gap(self) -> float:
        """The first answer tells the limits and what the model refuses, but may be slow or never come.

        So the first requests gather speed instead of waiting for it, and a refusal catches few on their way.
        """
        unknowns = (not self._is_answering) + (self.limits == Limits())
        return _FIRST_GAPS[unknowns] / max(_HEAD_START if self._is_answering else 1, self._started)

    def _next_tokens(self) -> float:
        return self._token_time + self._tokens_owed / self._token_rate()

    def _token_rate(self) -> float:
        return (self.limits.tpm or math.inf) * HEADROOM / _MINUTE

    def _settle(self, extra: float, now: float) -> None:
        """Small differences cancel out. Larger ones change the present wait, but never allow a burst."""
        if not self.limits.tpm:
            self._tokens_owed = max(0, self._tokens_owed + extra)
            return
        rate = self._token_rate()
        balance = self._tokens_spare - extra
        self._tokens_spare = min(max(0, balance), _SPARE_SECONDS * rate)
        still_to_wait_for = max(0, self._next_tokens() - now) * rate
        self._tokens_owed -= min(balance - self._tokens_spare, still_to_wait_for)

    def _room_in_second(self, ticket: Ticket, now: float) -> float:
        """At 4.5 calls a second, even spacing puts 5 in every other second, which some APIs refuse."""
        is_fast = len(self._recent) > _MANY and self._recent[-_MANY].started > now - 1
        if is_fast or not self._whole_seconds:
            return now
        second = 1 / HEADROOM
        requests, tokens = 1, self._counter.count_with_margin(ticket)
        for earlier in reversed(self._recent):
            if earlier.started + second <= now:
                break
            requests += 1
            tokens += 0 if earlier.refused else self._counter.count_with_margin(earlier)
            if self._overfills_second(requests, tokens):
                return earlier.started + second
        return now

    def _overfills_second(self, requests: float, tokens: float) -> bool:
        rpm, tpm = self.limits.rpm or math.inf, self.limits.tpm or math.inf
        return requests > rpm / _MINUTE or tokens > tpm / _MINUTE

    def _review(self, refused: Ticket, now: float) -> None:
        """Learns from a refusal once its pause is over, when it is known what else was refused."""
        moment = refused.started
        accepted = [ticket for ticket in self._recent if not ticket.refused]
        last_second = [ticket for ticket in accepted if ticket.started > moment - 1]
        rate = len(last_second) or len(accepted) / _MINUTE
        if rate and (known_rpm := self._known_rpm(refused, rate)):
            # A stray refusal in a quiet moment says little against a known limit.
            rate = max(rate, 0.95 * min(known_rpm, self.rpm_after_refusal(moment) or math.inf) / _MINUTE)
        is_explained = self._explain(refused, last_second)
        self._rate_refused = rate if rate and not is_explained else math.inf
        self._unreviewed, self._reviewed_at, self._last_refusal = None, now, moment

    def _known_rpm(self, refused: Ticket, rate: float) -> float | None:
        """Far below a token limit, a refusal more likely comes from a request limit that nobody stated."""
        by_tokens = (self.limits.tpm or math.inf) / self._counter.count(refused)
        if by_tokens > 2 * rate * _MINUTE:
            return self.limits.rpm
        return min(by_tokens, self.limits.rpm or math.inf)

    def _explain(self, refused: Ticket, last_second: list[Ticket]) -> bool:
        """Whether a stricter reading of the known limits accounts for the refusal."""
        is_explained = False
        if self.limits.tpm:
            # Nothing was left at an earlier refusal, so what was accepted since is all that was allowed.
            since = max(refused.started - 1, self._last_refusal)
            allowance = self.limits.tpm / _MINUTE * (refused.started - since) * HEADROOM
            accepted = [ticket for ticket in last_second if ticket.started > since]
            is_explained = self._counter.explain(accepted, refused, allowance)
        tokens = sum(map(self._counter.count, [*last_second, refused]))
        if self._overfills_second((len(last_second) + 1) / _NEARLY, tokens / _NEARLY):
            # Once in a while that is an uneven delay on the way, and no reason to slow down.
            is_explained |= not self._whole_seconds or refused.started > self._last_refusal + _ONCE_IN_A_WHILE
            self._whole_seconds = True
        return is_explained


def _counted_from(due: float, now: float) -> float:
    """A longer stall is not made up for at all: it also held back requests that are only leaving now."""
    return due if due >= now - CATCH_UP else now
