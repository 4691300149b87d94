"""A model as the grader."""

from importlib.resources import files
from string import ascii_uppercase
from typing import Any, Literal

from pydantic import BaseModel, field_validator

from evalfleet.grading import Answer, Verdict
from evalfleet.models import Message, Model, Request, Sampling
from evalfleet.system.text import split_thinking
from judge.structured import UnreadableReply, ask_for, quoted


class _Judgement(BaseModel):
    # The verdict comes last, so that the model has given its reason before it decides.
    final_answer: str | None = None
    reason: str
    verdict: Literal["correct", "incorrect"]

    @field_validator("verdict", mode="before")
    @classmethod
    def _ignore_case(cls, value: Any) -> Any:
        return value.strip().lower() if isinstance(value, str) else value

    @field_validator("final_answer", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> str | None:
        return None if value is None else str(value).strip() or None


def instructions(rubric: str | None) -> str:
    """The whole fixed text of the judge's prompt."""
    prompts = files("judge") / "prompts"
    rubric = rubric or (prompts / "rubric.txt").read_text(encoding="utf-8")
    return (prompts / "grader.txt").read_text(encoding="utf-8").replace("{rubric}", rubric.strip())


class LlmGrader:
    def __init__(self, model: Model, rubric: str | None, max_tokens: int) -> None:
        self._model = model
        self._instructions = Message(role="system", content=instructions(rubric))
        self._sampling = Sampling(max_tokens=max_tokens)

    async def grade(self, answer: Answer) -> Verdict:
        prompt = [self._instructions, Message(role="user", content=_material(answer))]
        try:
            judgement = await ask_for(
                self._model, Request(prompt, self._sampling, cacheable=True), _Judgement
            )
        except UnreadableReply as problem:
            return Verdict(None, reason=f"Unreadable verdict ({problem.cause}). Raw reply: {problem.raw}")
        return Verdict(judgement.verdict == "correct", judgement.final_answer, judgement.reason)


def _material(answer: Answer) -> str:
    choices = "\n".join(
        f"{letter}. {text}" for letter, text in zip(ascii_uppercase, answer.choices, strict=False)
    )
    context = {"question": answer.question, "choices": choices}
    parts = {label: text for label, text in context.items() if text}
    parts |= {"reference": answer.reference, "response": split_thinking(answer.response)[1]}
    return "\n\n".join(quoted(label, text) for label, text in parts.items())
