"""HumanEval's solutions scored in the sandbox, beside lm-eval scoring them with none.

lm-eval's side is its own `pass_at_k`, called once for each question as its evaluator does. That loads
`code_eval` from the hub or, offline, from a folder of that name in BENCHMARK_CODE_EVAL. Neither side's
imports are timed. BENCHMARK_PROGRAMS is the number of programs, ten for each question.
"""

import asyncio
import contextlib
import os
import time
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import pyarrow.parquet as pq

from benchmarks.timing import ROUNDS
from judge.sandbox import NodeSandbox
from judge.sandbox.python_tests import run_tests

PROGRAMS = int(os.environ.get("BENCHMARK_PROGRAMS", 1640))
REPEATS = 10


def problems() -> list[tuple[str, str]]:
    file = Path(os.environ["EVALFLEET_DATA_DIR"]) / "hub/openai/openai_humaneval/default/test.parquet"
    return [
        (row["prompt"] + row["canonical_solution"], f"{row['test']}\ncheck({row['entry_point']})")
        for row in islice(cycle(pq.read_table(file).to_pylist()), PROGRAMS // REPEATS)
    ]


async def ours(work: list[tuple[str, str]]) -> float:
    started, sandbox = time.perf_counter(), NodeSandbox()
    verdicts = await asyncio.gather(*(run_tests(sandbox, *problem) for problem in work * REPEATS))
    assert all(verdict.correct for verdict in verdicts)
    return time.perf_counter() - started


def theirs(work: list[tuple[str, str]]) -> float:
    os.environ["HF_ALLOW_CODE_EVAL"] = "1"
    with contextlib.chdir(os.environ.get("BENCHMARK_CODE_EVAL", ".")):
        from lm_eval.tasks.humaneval.utils import pass_at_k
    started = time.perf_counter()
    scores = [pass_at_k([tests], [[program] * REPEATS], k=[1])["pass@1"] for program, tests in work]
    assert min(scores) == 1
    return time.perf_counter() - started


def measure() -> dict[str, float]:
    work = problems()
    sandboxed = median(asyncio.run(ours(work)) for _ in range(ROUNDS))
    bare = median(theirs(work) for _ in range(ROUNDS))
    return {
        f"seconds for {len(work) * REPEATS:,} programs in the sandbox": sandboxed,
        "seconds for lm-eval, with no sandbox": bare,
        "times as fast": bare / sandboxed,
    }
