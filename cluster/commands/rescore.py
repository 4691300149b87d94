"""`evalfleet rescore RUN --grader NAME --output-dir NEW`"""

import asyncio
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated

from cluster.run import roles
from cluster.run.driver import close_run
from cluster.run.grading import open_grading, read_rubric, verdict_settings
from cluster.run.results_location import run_folder
from cluster.sharding.recorder import Recorder
from cluster.terminal.console import say
from cluster.terminal.flags import parse_flags
from cluster.terminal.summary_text import render_summary
from evalfleet.analysis.runs import StoredRun
from evalfleet.errors import BadInput, Halt
from evalfleet.grading import Answer, Verdict
from evalfleet.options import GraderOptions, Name
from evalfleet.options.graders import GraderName
from evalfleet.options.marks import Mark
from evalfleet.store import layout, parts
from evalfleet.store.folder import Folder
from evalfleet.store.lease import is_live
from evalfleet.store.records import Key, Record, graded, key_of
from evalfleet.store.spec import RunSpec
from evalfleet.store.writer import open_run
from judge.assembly import needs_judge
from judge.drafts import verdict_if_unanswered
from judge.graders import reference_problem


class Arguments(GraderOptions):
    """Rescoring"""

    run: Annotated[Name, Mark.POSITIONAL]
    """The run whose generations are graded. It is left as it is."""
    grader: GraderName
    """`math+llm` asks the judge only about answers that the rules reject."""
    output_dir: Name
    """The folder of the new run."""


def main(argv: list[str]) -> int:
    about = "Grade a run's generations again, without calling its model."
    arguments = parse_flags(Arguments, argv, "evalfleet rescore", about)
    source = StoredRun.open(arguments.run)
    spec = _with_new_grader(source, arguments)
    folder = run_folder(arguments.output_dir, spec)
    _check_folders(source.folder, spec, folder)
    _check_references(source.folder, arguments.grader)
    with open_run(folder, spec, layout.read_schema(source.folder), say) as writer:
        recorder = Recorder(writer, arguments.max_cost)
        made = layout.read_progress(source.folder)
        recorder.progress.elapsed_s = made.elapsed_s
        recorder.progress.usage |= {role: usage for role, usage in made.usage.items() if role != "judge"}
        with open_grading(arguments, arguments.grader, recorder) as grading:
            for rows in _stored_rows(source.folder, set(writer.finished)):
                generated = [row for row in rows if row["status"] != "error"]
                verdicts = _verdicts(generated, grading)
                failed = [row for row in rows if row["status"] == "error"]
                recorder.add([*failed, *map(graded, generated, verdicts)], {})
                asyncio.run(recorder.flush())
        outcome = close_run(writer, recorder, None)
    if outcome.summary:
        print(render_summary(outcome.summary, outcome.location), flush=True)
    if recorder.failed_verdicts:
        raise Halt(f"{outcome.cause}\nTo resume: {shlex.join(['evalfleet', 'rescore', *argv])}")
    if outcome.cause:
        raise Halt(f"{source.folder.location} is incomplete. Resume it, then rescore it again.")
    return 0


def _with_new_grader(source: StoredRun, arguments: Arguments) -> RunSpec:
    spec = source.spec
    rubric = read_rubric(arguments, arguments.grader)
    judge = None
    if needs_judge(arguments.grader):
        judge = roles.resolve({"judge": arguments.judge()}, arguments.max_cost)["judge"].identity
    grading_options = arguments.model_dump(mode="json", include=set(GraderOptions.__annotations__))
    kept = {
        name: value
        for name, value in spec.verdict_settings.items()
        if not name.startswith(("judge", "rubric"))
    }
    models = {role: identity for role, identity in spec.models.items() if role != "judge"}
    changes = {
        "grader": arguments.grader,
        "rescored_from": source.folder.location,
        "options": spec.options | grading_options | {"output_dir": arguments.output_dir},
        "models": models | ({"judge": judge} if judge else {}),
        "verdict_settings": kept | verdict_settings(arguments, arguments.grader, rubric, judge),
    }
    return spec.model_copy(update=changes)


def _check_folders(source: Folder, spec: RunSpec, target: Folder) -> None:
    if target.is_within(source):
        raise BadInput("--output-dir has to be outside the run, which is left as it is.")
    for name in layout.part_names(source) + layout.part_names(source, layout.GENERATIONS):
        if not layout.is_whole(source, name):
            raise BadInput(f"{source.path(name)} is damaged. Resume the run to redo it.")
    if is_live(source):
        raise BadInput(f"{source.location} is still running. Rescore it once it has ended.")
    there = layout.read_spec(target)
    if there and (there.rescored_from, there.created_at) != (spec.rescored_from, spec.created_at):
        raise BadInput(f"{target.location} holds another run. Give another --output-dir.")


def _check_references(source: Folder, grader: str) -> None:
    for rows in _stored_rows(source, set(), ["sample_id", "repeat", "reference", "choices"]):
        for row in rows:
            if problem := reference_problem(grader, row["reference"], row["choices"] or ()):
                raise BadInput(f"Sample {row['sample_id']}: {problem}")


def _stored_rows(
    folder: Folder, seen: set[Key], columns: Sequence[str] | None = None
) -> Iterator[list[Record]]:
    """Each sample once, including those whose verdict never came."""
    for under in (layout.SAMPLES, layout.GENERATIONS):
        for table in parts.slices(folder, under, columns):
            rows = {key: row for row in table.to_pylist() if (key := key_of(row)) not in seen}
            seen.update(rows)
            yield list(rows.values())


def _verdicts(rows: list[Record], grading: Callable[[Sequence[Answer]], list[Verdict]]) -> list[Verdict]:
    known = [verdict_if_unanswered(row["response"]) if "user_turns" in row else None for row in rows]
    asked = iter(grading([_answer(row) for row, verdict in zip(rows, known, strict=True) if not verdict]))
    return [verdict or next(asked) for verdict in known]


def _answer(row: Record) -> Answer:
    choices = tuple(row["choices"] or ())
    return Answer(
        response=row["response"], reference=row["reference"], question=row["input"], choices=choices
    )
