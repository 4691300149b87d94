"""Everything about a run that can be known, and found wrong, before Ray starts."""

import hashlib
import json
import platform
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata
from itertools import islice
from typing import Any

from pydantic_core import to_jsonable_python

from cluster.run import roles
from cluster.run.grading import read_rubric, verdict_settings
from evalfleet import __version__
from evalfleet.calls.prices import price_of
from evalfleet.calls.serving import ModelChoice, OnApi, OnServer
from evalfleet.errors import BadInput
from evalfleet.metrics import Metric
from evalfleet.options import Options, RunOptions
from evalfleet.options.marks import Mark, marks, names_a_file
from evalfleet.store.spec import RunSpec, model_settings
from evalfleet.system.digests import digest
from evalfleet.task import Sample, Task
from judge.graders import reference_problem

_RECORDED_PACKAGES = ("ray", "pyarrow", "vllm", "transformers", "torch", "math-verify", "openai")


@dataclass(frozen=True)
class Plan:
    task: Task[Any]
    samples: list[Sample]
    roles: dict[str, roles.Role]
    rubric: str | None
    columns: dict[str, Any]
    spec: RunSpec


def make_plan(task: Task[Any]) -> Plan:
    options = task.options
    samples = _load(task)
    rubric = read_rubric(options, task.grader_name())
    resolved = roles.resolve(task.roles(), options.max_cost)
    _check_budget_can_hold(options, [role.choice for role in resolved.values()])
    models = {name: role.identity for name, role in resolved.items()}
    data_hash, prompt_hash = _hashes(task, samples)
    repeats = options.repeats if isinstance(options, Options) else 1
    sampling = task.sampling().settings()
    generation_settings = {
        "task": task.name,
        "task_version": task.version,
        **model_settings({role: identity for role, identity in models.items() if role != "judge"}),
        **sampling,
        **_options_marked(options, None),
        "data": data_hash,
        "prompts": prompt_hash,
        **{name: digest(material) for name, material in task.solving_materials().items()},
    }
    scoring_settings = {
        **verdict_settings(options, task.grader_name(), rubric, models.get("judge")),
        **_options_marked(options, Mark.VERDICTS, leave_out=RunOptions),
        **{name: digest(material) for name, material in task.scoring_materials().items()},
    }
    spec = RunSpec(
        task=task.name,
        task_version=task.version,
        options=options.model_dump(mode="json"),
        models=models,
        sampling=sampling,
        grader=task.grader_name(),
        data_hash=data_hash,
        total=len(samples) * repeats,
        repeats=repeats,
        breakdowns=list(task.breakdowns),
        metrics=task.metrics if _is_list_of(task.metrics, Metric) else [],
        views=task.views
        if isinstance(task.views, dict) and _is_list_of([*task.views.values()], dict)
        else {},
        notes=task.notes,
        generation_settings=json.loads(json.dumps(generation_settings)),
        verdict_settings=scoring_settings,
        versions=_versions() | task._sources(),
        created_at=datetime.now(UTC).isoformat(timespec="seconds"),
    )
    return Plan(task, samples, resolved, rubric, {**_tag_types(task, samples), **task.columns}, spec)


def _is_list_of(value: object, kind: type) -> bool:
    """A task that is older than `Task.metrics` and `Task.views` may use the names for something else."""
    return isinstance(value, list | tuple) and all(isinstance(each, kind) for each in value)


def _load(task: Task[Any]) -> list[Sample]:
    limit = task.options.num_questions if isinstance(task.options, Options) else "all"
    samples = list(islice(task.load(), None if limit == "all" else limit))
    if not samples:
        raise BadInput("There is nothing to evaluate: the data holds no questions.")
    if limit != "all" and len(samples) < limit and "num_questions" in task.options.model_fields_set:
        task.notes.append(f"The data holds {len(samples)} questions, fewer than the {limit} asked for.")
    ids: set[str] = set()
    grader = task.grader_name() if type(task).score is Task.score else None
    for sample in samples:
        if not all(isinstance(text, str) for text in (sample.id, sample.input, sample.reference)):
            raise BadInput(f"Sample {sample.id!r}: `id`, `input` and `reference` have to be strings.")
        if sample.id in ids:
            raise BadInput(f"Two samples have the id {sample.id!r}. Each needs its own.")
        ids.add(sample.id)
        if grader and (problem := reference_problem(grader, sample.reference, sample.choices)):
            raise BadInput(f"Sample {sample.id}: {problem}")
    return samples


def _check_budget_can_hold(options: RunOptions, choices: list[ModelChoice]) -> None:
    """Shards call a server directly, and nothing counts what it charges."""
    apis = [choice for choice in choices if isinstance(choice, OnApi)]
    for server in (choice for choice in choices if isinstance(choice, OnServer)):
        # A judge may be a hosted copy of the user's own model, and the price is then the judge's.
        hosted_elsewhere = [api.name for api in apis if api.base_url not in (None, server.base_url)]
        is_paid = server.name not in hosted_elsewhere and price_of(server.name or "", options.price)
        if options.max_cost and (is_paid or not apis):
            raise BadInput(
                f"--max-cost would not count the calls to {server.name}. "
                "For a hosted model, give --base-url with --rpm or --tpm. Otherwise leave out --max-cost."
            )


def _hashes(task: Task[Any], samples: list[Sample]) -> tuple[str, str]:
    data, prompts = hashlib.sha256(), hashlib.sha256()
    for sample in samples:
        content = [sample.id, sample.input, sample.reference, sample.choices, sample.group, sample.tags]
        try:
            content += [sample.data] if sample.data else []
            data.update(json.dumps(content, sort_keys=True, default=_as_json).encode())
        except (TypeError, ValueError) as error:
            raise BadInput(f"Sample {sample.id}: `data` and `tags` hold JSON values only: {error}") from None
        prompt = task.prompt(sample)
        text = prompt if isinstance(prompt, str) else json.dumps(prompt, sort_keys=True)
        prompts.update(text.encode(errors="surrogatepass") + b"\0")
    return data.hexdigest()[:16], prompts.hexdigest()[:16]


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    return value.tolist() if hasattr(value, "tolist") else to_jsonable_python(value)


def _options_marked(
    options: RunOptions, mark: Mark | None, leave_out: type[RunOptions] | None = None
) -> dict[str, Any]:
    """The values of the options that have this one of the two fingerprint marks, or neither."""
    model = type(options)
    return {
        name: value
        for name, value in options.model_dump(mode="json").items()
        if marks(model, name) & {Mark.OPERATIONAL, Mark.VERDICTS} == ({mark} if mark else set())
        and not names_a_file(model, name)
        and not (
            Mark.LATER in marks(model, name) and getattr(options, name) == model.model_fields[name].default
        )
        and not (leave_out and name in leave_out.model_fields)
    }


def _tag_types(task: Task[Any], samples: list[Sample]) -> dict[str, type]:
    types: dict[str, type] = {}
    for sample in samples:
        for name, value in (sample.tags or {}).items():
            if value is not None and types.setdefault(name, type(value)) is not type(value):
                raise BadInput(
                    f"Sample {sample.id}: its tag {name!r} has another type than in earlier samples."
                )
    if unfit := [name for name in task.breakdowns if task.columns.get(name, str) not in (str, int, bool)]:
        raise BadInput(
            f"Scores cannot be broken down by {unfit[0]!r}: it has to be a str, int or bool column."
        )
    return dict.fromkeys((name for name in task.breakdowns if name not in task.columns), str) | types


def _versions() -> dict[str, str]:
    versions = {"evalfleet": __version__, "python": platform.python_version()}
    for package in _RECORDED_PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
