"""What a run's results depend on, in a form that can be stored and compared."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from evalfleet.errors import BadInput
from evalfleet.options import GraderOptions, RunOptions
from evalfleet.options.marks import Mark, marks, names_a_file
from evalfleet.system.code import OUR_PACKAGES, PYTHON, Code
from evalfleet.system.digests import digest, digest_files
from evalfleet.system.paths import user_path
from evalfleet.task import Sample, Task

Checks = dict[str, str | None]

_CHECKED_BY_THEIR_RESULTS = ("load", "sampling")


def sample_hashes(task: Task[Any], samples: Iterable[Sample]) -> dict[str, str]:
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
    return {"data": data.hexdigest()[:16], "prompts": prompts.hexdigest()[:16]}


def options_marked(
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


def scoring(task: Task[Any]) -> dict[str, Any]:
    materials = {name: digest(material) for name, material in task.scoring_materials().items()}
    return options_marked(task.options, Mark.VERDICTS, leave_out=RunOptions) | materials


def is_ours(task_or_method: object) -> bool:
    return task_or_method.__module__.partition(".")[0] in OUR_PACKAGES


def own_checks(task: Task[Any]) -> tuple[Checks, Checks]:
    """Digests of the user's code and files that generations depend on, and of those that only verdicts do.

    Our own tasks raise their `version` and name their materials instead.
    """
    if is_ours(task):
        return {}, {}
    kind, model = type(task), type(task.options)
    solve = Code(kind, "solve", leave_out=("score", *_CHECKED_BY_THEIR_RESULTS), options=model)
    score = Code(kind, "score", leave_out=("solve", *_CHECKED_BY_THEIR_RESULTS), options=model)
    solving: Checks = {f"the code of `solve` ({PYTHON})": solve.digest}
    scoring: Checks = {f"the code of `score` ({PYTHON})": score.digest}
    for name in model.model_fields:
        if names_a_file(model, name) and name not in GraderOptions.model_fields:
            if Mark.OPERATIONAL in marks(model, name) or not (solve or score):
                continue
            # A file that neither names may have been read by `load`, and kept for either.
            only_scores = name in score.names and name not in solve.names
            checks = scoring if only_scores or not solve or Mark.VERDICTS in marks(model, name) else solving
            if (
                name != "local_data_path"
                or name in solve.names | score.names
                or _keeps_more(task, solve, score)
            ):
                checks[f"--{name.replace('_', '-')}"] = _content(getattr(task.options, name))
    return solving, scoring


def _keeps_more(task: Task[Any], solve: Code, score: Code) -> bool:
    """Whether they use anything that `load` kept of the data, besides the samples."""
    return bool((vars(task).keys() - {"options", "notes"}) & (solve.names | score.names))


def _content(value: Any) -> str | None:
    """None where there is nothing to compare: a pipe, or a file that the task has yet to write."""
    paths = [user_path(path) for path in _paths_in(value)]
    if not all(path.is_file() or path.is_dir() for path in paths):
        return None
    try:
        return digest([_files_under(path) for path in paths])
    except OSError:
        return None


def _files_under(path: Path) -> Any:
    if path.is_file():
        return digest_files([path], by_name=False)
    files = sorted(each for each in path.rglob("[!.]*") if each.is_file() and "__pycache__" not in each.parts)
    return [[str(file.relative_to(path)) for file in files], digest_files(files, by_name=False)]


def _paths_in(value: Any) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, list | tuple | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _paths_in(inner)


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    return value.tolist() if hasattr(value, "tolist") else to_jsonable_python(value)
