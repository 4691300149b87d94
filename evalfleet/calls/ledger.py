"""What a run has spent, against its hard budget."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Unpack

from evalfleet.errors import Halt
from evalfleet.likelihood import Likelihood, LikelihoodOptions
from evalfleet.models import Generation, Model, Prompt, Request, Served

_SHARE_AT_RISK = 0.2
"""Calls that are open when a run is killed count at their worst case, so they may hold only this much."""


class Ledger:
    """A `Budget`. A reservation is saved before its call is made, so a crash can only overcount."""

    def __init__(
        self, limit: float | None, spent: float = 0.0, save: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        self._limit = limit
        self._spent = spent
        self._save = save
        self._open: list[float] = []
        self._queue = asyncio.Lock()
        self._settled = asyncio.Event()

    @property
    def committed(self) -> float:
        return self._spent + sum(self._open)

    async def reserve(self, usd: float) -> None:
        if self._limit is None:
            return
        async with self._queue:
            while not self._has_room_for(usd, self._limit):
                if not self._open:
                    raise Halt(
                        f"The budget is spent: ${self._spent:.4f} of ${self._limit:g} is used, and the next "
                        f"call could cost ${usd:.4f}. Raise --max-cost to go on."
                    )
                self._settled.clear()
                await self._settled.wait()
            self._open.append(usd)
        try:
            if self._save:
                await asyncio.shield(self._save())
        except BaseException:
            self.settle(usd, 0.0)
            raise

    def _has_room_for(self, usd: float, limit: float) -> bool:
        at_risk = sum(self._open) + usd
        return self._spent + at_risk <= limit and (not self._open or at_risk <= _SHARE_AT_RISK * limit)

    def settle(self, reserved: float, spent: float) -> None:
        if reserved in self._open:
            self._open.remove(reserved)
        self._spent += spent
        self._settled.set()


@dataclass(slots=True)
class Tally:
    """`Usage` without pydantic's cost for each assignment: it is added to on every call."""

    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost_usd: float | None = None
    asked_tokens: int = 0
    computed_tokens: int = 0
    cut_contexts: int = 0
    served: Counter[Served] = field(default_factory=Counter)


class Metered:
    """A model that counts what it uses."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._tally = Tally()

    async def generate(self, request: Request) -> Generation:
        generation = await self._model.generate(request)
        tally = self._tally
        tally.calls += 1
        tally.prompt_tokens += generation.prompt_tokens
        tally.completion_tokens += generation.completion_tokens
        if generation.cost_usd is not None:
            tally.cost_usd = (tally.cost_usd or 0.0) + generation.cost_usd
        tally.cut_contexts += generation.cut_tokens > 0
        if generation.served:
            tally.served[generation.served] += 1
        return generation

    async def loglikelihood(
        self, context: Prompt | None, continuations: Sequence[str], **options: Unpack[LikelihoodOptions]
    ) -> list[Likelihood]:
        if isinstance(continuations, str):
            raise TypeError("`continuations` is a list of strings, not one string.")
        likelihoods = await self._model.loglikelihood(context, continuations, **options)
        tally, asked = self._tally, sum(each.asked_tokens for each in likelihoods)
        tally.calls += 1
        tally.prompt_tokens += asked
        tally.asked_tokens += asked
        tally.computed_tokens += sum(each.computed_tokens for each in likelihoods)
        tally.cut_contexts += any(each.cut_tokens for each in likelihoods)
        return likelihoods

    def take_tally(self) -> Tally:
        tally, self._tally = self._tally, Tally()
        return tally
