"""The benchmark's job as an Inspect task. It runs in the peers' own environment."""

import json
from pathlib import Path

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import match
from inspect_ai.solver import generate


@task
def five_shot(train: str, test: str) -> Task:
    shots = map(json.loads, Path(train).read_text().splitlines()[:5])
    examples = "".join(f"Question: {row['question']}\nAnswer: {row['answer']}\n\n" for row in shots)
    samples = [
        Sample(
            input=f"{examples}Question: {row['question']}\nAnswer:", target=row["answer"].split("#### ")[1]
        )
        for row in map(json.loads, Path(test).read_text().splitlines())
    ]
    return Task(dataset=samples, solver=generate(), scorer=match(numeric=True))
