"""What a caller waits for from the transformers engine's thread."""

from abc import ABC, abstractmethod
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Generic, TypeVar

from deployments.engines.hf.adapted import Changes
from deployments.engines.scoring import Score
from evalfleet.errors import ModelError, describe
from evalfleet.likelihood import Window

Result = TypeVar("Result")


class Job(ABC, Generic[Result]):
    def __init__(self) -> None:
        self.lora: Changes | None = None
        self.outcome: Future[Result] = Future()
        """Done once the job has ended, has failed, or was cancelled by its caller."""

    def finish(self, result: Result) -> None:
        with suppress(InvalidStateError):
            self.outcome.set_result(result)

    def fail(self, error: Exception) -> None:
        with suppress(InvalidStateError):
            self.outcome.set_exception(error)

    @abstractmethod
    def token_counts(self) -> tuple[int, int, int]:
        """Of the prompt, of its cached part, and of the reply."""


class Question(Job[list[Score]]):
    """The windows of one call for likelihoods."""

    def __init__(self, windows: list[Window]) -> None:
        super().__init__()
        self.windows = windows
        self.scores = [Score() for _ in windows]

    def token_counts(self) -> tuple[int, int, int]:
        if not self.outcome.done():
            return 0, 0, 0
        asked = sum(len(window.tokens) - 1 for window in self.windows)
        return asked, asked - sum(score.computed_tokens for score in self.scores), 0


def unreadable(error: Exception) -> ModelError:
    """A prompt's own fault, which trying again would turn into a dead engine for everyone."""
    return ModelError(f"The model cannot read this prompt: {describe(error)[:200]}")
