"""Grading in this process, for answers that exist already. Only an LLM judge needs Ray."""

import asyncio
import inspect
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from cluster.run import roles
from cluster.runtime.connect import ray_cluster
from cluster.runtime.loading import import_object
from cluster.sharding.recorder import Recorder
from evalfleet.calls.ledger import Ledger, Metered
from evalfleet.errors import BadInput, describe
from evalfleet.grading import Answer, Grader, Verdict
from evalfleet.options import GraderOptions
from evalfleet.options.graders import BUILT_IN_GRADERS, registered_graders
from evalfleet.store.records import failed_verdict
from judge.assembly import Grading, needs_judge
from judge.sandbox import NodeSandbox

_IN_FLIGHT = 256


def choose_grading(options: GraderOptions, name: str) -> Grading:
    if options.rubric_scale and not (name == "llm" and options.rubric):
        raise BadInput("--rubric-scale needs --grader llm, and a --rubric that says what earns each score.")
    return Grading(
        name,
        read_rubric(options, name),
        options.rubric_scale,
        options.judge_max_tokens,
        own=_own_grader(name),
        votes=getattr(options, "repeats", 1) > 1,
    )


def _own_grader(name: str) -> type[Grader] | None:
    if name in BUILT_IN_GRADERS or not (reference := name if ":" in name else registered_graders().get(name)):
        return None
    found = import_object(reference)
    if not (isinstance(found, type) and inspect.iscoroutinefunction(getattr(found, "grade", None))):
        raise BadInput(f"{name} is not a grader: a class with `async def grade(self, answer) -> Verdict`.")
    try:
        inspect.signature(found).bind()
    except TypeError as error:
        raise BadInput(f"{name} is built with no arguments ({error}). Give them defaults.") from None
    return found


def read_rubric(options: GraderOptions, grader: str) -> str | None:
    if options.rubric is None:
        return None
    if not needs_judge(grader):
        raise BadInput(f"--rubric is for the LLM judge, but the grader is {grader}. Add --grader llm.")
    from evalfleet.data.files import read_text

    return read_text(options.rubric)


def verdict_settings(
    options: GraderOptions, grader: str, rubric: str | None, judge: dict[str, Any] | None
) -> dict[str, Any]:
    return Grading(grader, rubric, None, options.judge_max_tokens).settings(judge)


@contextmanager
def open_grading(
    options: GraderOptions, name: str, recorder: Recorder | None = None
) -> Iterator[Callable[[Sequence[Answer]], list[Verdict]]]:
    """With a `recorder`, the judge's use and cost are kept in that run."""
    grading = choose_grading(options, name)
    sandbox = NodeSandbox(unsafe=options.unsafe_no_sandbox)
    if name == "python-tests":
        sandbox.check()
    with ExitStack() as stack:
        connector = None
        if needs_judge(name):
            judge = roles.resolve({"judge": options.judge()}, options.max_cost)["judge"]
            roles.check_reachable(judge)
            stack.enter_context(ray_cluster())
            connector = stack.enter_context(roles.provide(judge, uuid.uuid4().hex))
        runner = stack.enter_context(asyncio.Runner())
        ledger = recorder.ledger if recorder else Ledger(options.max_cost)

        async def grade_all(answers: Sequence[Answer]) -> list[Verdict]:
            if connector is None:
                return await _grade_all(grading.build(None, sandbox), answers)
            async with connector.connect(ledger) as model:
                metered = Metered(model)
                verdicts = await _grade_all(grading.build(metered), answers)
            if recorder:
                recorder.add([], {"judge": metered.take_tally()})
            return verdicts

        yield lambda answers: runner.run(grade_all(answers))


async def _grade_all(grader: Grader, answers: Sequence[Answer]) -> list[Verdict]:
    verdicts: dict[int, Verdict] = {}
    queue = iter(enumerate(answers))

    async def work() -> None:
        for index, answer in queue:
            try:
                verdicts[index] = await grader.grade(answer)
                if not isinstance(verdicts[index], Verdict):
                    raise BadInput(
                        f"The grader returned {verdicts[index]!r:.60}. It has to return a Verdict."
                    )
            except BadInput:
                raise
            except Exception as error:
                verdicts[index] = failed_verdict(describe(error))

    await asyncio.gather(*(work() for _ in range(_IN_FLIGHT)))
    return [verdicts[index] for index in range(len(answers))]
