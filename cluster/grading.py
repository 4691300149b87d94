"""Grading in this process, for answers that exist already. Only an LLM judge needs Ray."""

import asyncio
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, contextmanager
from typing import Any

from cluster import roles
from cluster.connect import ray_cluster
from evalfleet.errors import BadInput, Halt, ModelError, describe
from evalfleet.grading import Answer, Verdict
from evalfleet.ledger import Ledger
from evalfleet.options import GraderOptions
from evalfleet.serving import Connector
from evalfleet.spec import model_settings
from judge.assembly import grader_for, grader_settings, needs_judge

_IN_FLIGHT = 256


def read_rubric(options: GraderOptions, grader: str) -> str | None:
    if options.rubric is None:
        return None
    if not needs_judge(grader):
        raise BadInput(f"--rubric is for the LLM judge, but the grader is {grader}. Add --grader llm.")
    from evalfleet.files import read_text

    return read_text(options.rubric)


def verdict_settings(
    options: GraderOptions, grader: str, rubric: str | None, judge: dict[str, Any] | None
) -> dict[str, Any]:
    settings = grader_settings(grader, rubric, options.judge_max_tokens)
    return settings | model_settings({"judge": judge} if judge else {})


@contextmanager
def open_grading(options: GraderOptions, name: str) -> Iterator[Callable[[Sequence[Answer]], list[Verdict]]]:
    """After a `Halt`, the answers that remain come back ungraded, with its cause as their reason."""
    rubric = read_rubric(options, name)
    with ExitStack() as stack:
        connector = None
        if needs_judge(name):
            judge = roles.resolve({"judge": options.judge()}, options.max_cost)["judge"]
            roles.check_reachable(judge)
            stack.enter_context(ray_cluster())
            connector = stack.enter_context(roles.provide(judge, uuid.uuid4().hex))
        runner, ledger = stack.enter_context(asyncio.Runner()), Ledger(options.max_cost)
        yield lambda answers: runner.run(_grade_all(answers, options, name, rubric, connector, ledger))


async def _grade_all(
    answers: Sequence[Answer],
    options: GraderOptions,
    name: str,
    rubric: str | None,
    connector: Connector | None,
    ledger: Ledger,
) -> list[Verdict]:
    verdicts: dict[int, Verdict] = {}
    queue = iter(enumerate(answers))
    async with AsyncExitStack() as stack:
        judge = await stack.enter_async_context(connector.connect(ledger)) if connector else None
        grader = grader_for(name, judge, rubric, options.judge_max_tokens)

        async def work() -> None:
            for index, answer in queue:
                try:
                    verdicts[index] = await grader.grade(answer)
                except (ModelError, Halt) as error:
                    verdicts[index] = Verdict(None, reason=describe(error))

        await asyncio.gather(*(work() for _ in range(_IN_FLIGHT)))
    return [verdicts[index] for index in range(len(answers))]
