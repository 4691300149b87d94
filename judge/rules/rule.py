"""What all rule graders share."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from evalfleet.grading import Answer, Verdict

Reference = TypeVar("Reference")


class Rule(ABC, Generic[Reference]):
    unreadable: str
    """Why `read_reference` gives None."""

    @abstractmethod
    def read_reference(self, answer: Answer) -> Reference | None:
        """Cheap, since it runs on every sample before any generation."""

    @abstractmethod
    async def check(self, answer: Answer, reference: Reference) -> Verdict: ...

    async def grade(self, answer: Answer) -> Verdict:
        reference = self.read_reference(answer)
        if reference is None:
            return Verdict(None, reason=f"The reference cannot be read: {self.unreadable}.")
        return await self.check(answer, reference)
