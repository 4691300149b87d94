"""What one role of a run has used, as it is stored."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from evalfleet.calls.ledger import Tally

_MOST_SERVED = 50
"""A server may make up a fingerprint for every reply."""

_LEFT_OUT_IF_EMPTY = Field(exclude_if=lambda value: not value)


class Usage(BaseModel):
    model_config = ConfigDict(defer_build=True)

    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost_usd: float | None = None
    asked_tokens: Annotated[int, _LEFT_OUT_IF_EMPTY] = 0
    """Of likelihoods alone, as is `computed_tokens`."""
    computed_tokens: Annotated[int, _LEFT_OUT_IF_EMPTY] = 0
    cut_contexts: Annotated[int, _LEFT_OUT_IF_EMPTY] = 0
    served: Annotated[list[dict[str, Any]], _LEFT_OUT_IF_EMPTY] = []
    """`model`, `system_fingerprint` and the parameters `sent`, with the `calls` of each combination."""
    caveats: Annotated[list[str], _LEFT_OUT_IF_EMPTY] = []
    """What a reader of the score should know about the server."""

    def add(self, tally: Tally) -> None:
        self.calls += tally.calls
        self.prompt_tokens += tally.prompt_tokens
        self.completion_tokens += tally.completion_tokens
        if tally.cost_usd is not None:
            self.cost_usd = (self.cost_usd or 0.0) + tally.cost_usd
        self.asked_tokens += tally.asked_tokens
        self.computed_tokens += tally.computed_tokens
        self.cut_contexts += tally.cut_contexts
        for (model, fingerprint, sent, caveats), calls in tally.served.items():
            self.caveats += [caveat for caveat in caveats if caveat not in self.caveats]
            self._count({"model": model, "system_fingerprint": fingerprint, "sent": list(sent)}, calls)

    def _count(self, served: dict[str, Any], calls: int) -> None:
        for known in self.served:
            if served.items() <= known.items():
                known["calls"] += calls
                return
        if len(self.served) < _MOST_SERVED:
            self.served.append(served | {"calls": calls})
