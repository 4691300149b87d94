"""lm-eval's filters and metrics, applied to one document's replies."""

import asyncio
import json
import random
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeAlias, TypedDict

from evalfleet import Sample, Solution, Verdict
from evalfleet.sandbox import Sandbox
from tasks.lm_eval import harness, programs


class Filtered(TypedDict):
    replies: list[Any]
    values: dict[str, Any]
    """By metric. Not always a number: BLEU's is a reference and a reply."""


Results: TypeAlias = dict[str, Filtered]
"""By filter."""
Firsts: TypeAlias = Mapping[str, Mapping[str, Any]]
"""By subtask, the `data` of its first sample."""


class Scorer:
    def __init__(self, tasks: Mapping[str, Any]) -> None:
        self._tasks = tasks
        self._unfiltered: dict[str, list[Any]] = {}
        self._turn = asyncio.Lock()

    async def score(
        self, sample: Sample, solution: Solution, sandbox: Sandbox
    ) -> tuple[Results, Verdict | None]:
        """Also gives the verdict on the reply's program, if the task ran one."""
        name, doc = subtask_of(sample.id), sample.data["doc"]
        task = self._tasks[name]
        instances = _instances(doc, replies_in(solution.columns["replies"]))
        self._unfiltered.setdefault(name, []).extend(instances)
        # On the loop, since some tasks time out by SIGALRM; in turns, so that the loop runs in between.
        async with self._turn:
            await asyncio.sleep(0)
            # Together, since some filters take a third of a second to start. After a failure, each alone.
            with suppress(Exception):
                harness.apply_filters(task, self._unfiltered.pop(name))
            if len(instances[0].filtered_resps) < len(harness.filter_names(task)):
                harness.apply_filters(task, instances)
            with programs.noted({}) as verdicts:
                results = _results(task, doc, instances)
        if not verdicts:
            return results, None
        with programs.noted(await programs.run_all(verdicts, sandbox)) as verdicts:
            return _results(task, doc, instances), next(iter(verdicts.values()))


def subtask_of(sample_id: str) -> str:
    return sample_id.rpartition("/")[0]


def position_of(row: dict[str, Any]) -> tuple[int, int]:
    return int(row["sample_id"].rpartition("/")[2]), row["repeat"]


def replies_in(stored: str) -> list[list[Any]]:
    """By request. JSON has made a list of each likelihood's pair."""
    return [
        [tuple(each) if isinstance(each, list) else each for each in given] for given in json.loads(stored)
    ]


def rehearse(tasks: Mapping[str, Any], firsts: Firsts) -> dict[str, Results]:
    """Scores made-up replies, which shows the names of the values that each task really gives."""
    return {
        name: _rehearsed(task, firsts[name]["doc"], firsts[name]["calls"]) for name, task in tasks.items()
    }


def _rehearsed(task: Any, doc: Any, calls: list[Any]) -> Results:
    replies: list[Any] = []
    for call in calls:
        if "gen_kwargs" in call:
            replies.append(["0"] * call["repeats"])
        else:
            replies += [[-1.0 if call.get("context", "") is None else (-1.0, False)]] * len(
                call["continuations"]
            )
    instances = _instances(doc, replies)
    try:
        harness.apply_filters(task, instances)
        return _results(task, doc, instances)
    except ImportError:
        raise
    except Exception:
        return {}


def _instances(doc: Any, replies: list[list[Any]]) -> list[Any]:
    return [harness.Instance("", doc, (), index, resps=given) for index, given in enumerate(replies)]


def _results(task: Any, doc: Any, instances: list[Any]) -> Results:
    results: Results = {}
    state = random.getstate()
    for name in instances[0].filtered_resps:
        replies = [instance.filtered_resps[name] for instance in instances]
        # IFEval draws a letter at random for an instruction that it cannot read.
        random.seed(0)
        try:
            results[name] = {"replies": replies, "values": task.process_results(doc, replies)}
        finally:
            random.setstate(state)
    return results
