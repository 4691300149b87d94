"""The only writer of a run: opening its folder, resuming it, adding rows and closing it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa

from evalfleet.errors import BadInput
from evalfleet.store import layout, parts
from evalfleet.store.folder import Folder
from evalfleet.store.layout import GENERATIONS, SAMPLES
from evalfleet.store.lease import Lease
from evalfleet.store.records import SCORES, Key, Record, key_of
from evalfleet.store.schema import to_table, with_scores
from evalfleet.store.spec import Progress, RunSpec, differences

_NO_VERDICT = dict.fromkeys(("status", "correct", "prediction", "grader_reason", "error"))


@contextmanager
def open_run(
    folder: Folder, spec: RunSpec, schema: pa.Schema, say: Callable[[str], None]
) -> Iterator["RunWriter"]:
    """Starts the run in this folder, or resumes it. Refuses a folder that holds anything else."""
    with ExitStack() as stack:
        try:
            _check_is_ours(folder)
            lease = Lease(folder)
            stack.enter_context(lease.held())
            writer = RunWriter(folder, spec, schema, lease)
            writer.prepare(say)
        except OSError as error:
            raise BadInput(f"Cannot write results to {folder.location}: {error}") from None
        yield writer


class RunWriter:
    def __init__(self, folder: Folder, spec: RunSpec, schema: pa.Schema, lease: Lease) -> None:
        self.folder = folder
        self.spec = spec
        self.progress = Progress()
        self.finished: set[Key] = set()
        """Rows that were already graded when the run was opened."""
        self._schema = schema
        self._lease = lease
        self._samples = parts.PartSeries(folder, SAMPLES)
        self._generations = parts.PartSeries(folder, GENERATIONS)

    def prepare(self, say: Callable[[str], None]) -> None:
        """Leaves only graded rows in `samples/`. Each step is safe to repeat after a crash."""
        stored = layout.read_spec(self.folder)
        if stored and layout.has_rows(self.folder):
            _check_same_generations(self.folder, stored, self.spec)
            self.spec = self.spec.model_copy(update={"created_at": stored.created_at})
        self.progress = layout.read_progress(self.folder)
        self.folder.delete(layout.SUMMARY)
        self.folder.delete_drafts()
        if stored:
            parts.finish_compaction(self.folder)
            self._set_damaged_parts_aside(say)
            if changed := differences(stored.verdict_settings, self.spec.verdict_settings):
                say(f"Grading every stored generation again, since this changed: {', '.join(changed)}.")
            self._keep_columns(stored, scores=[] if changed else stored.scores)
            self._reopen_rows(regrade_all=bool(changed))
        self.write_spec(self.spec)
        self._count_finished()
        self.write_progress(self.progress)

    def waiting_generations(self) -> dict[Key, Record]:
        return self._without_verdicts(self.finished)

    def finished_rows(self, keys: Collection[Key]) -> dict[Key, Record]:
        if not keys:
            return {}
        rows = (row for table in parts.slices(self.folder, SAMPLES) for row in table.to_pylist())
        return {key: row for row in rows if (key := key_of(row)) in keys}

    def scored_rows(self) -> Iterator[Record]:
        for table in parts.slices(self.folder, SAMPLES):
            yield from (row for row in table.to_pylist() if row["status"] == "ok")

    def warm_up(self) -> None:
        """Arrow imports pandas with its first table, which is better done while the shards are starting."""
        parts.in_sample_order(to_table([], self._schema))

    def write_spec(self, spec: RunSpec) -> None:
        self._write_json(layout.SPEC, spec.model_dump(mode="json"))
        self.spec = spec

    def write_progress(self, progress: Progress) -> None:
        self._write_json(layout.PROGRESS, progress.model_dump(mode="json"))

    def write_samples(self, records: Sequence[Record]) -> None:
        names = dict.fromkeys(name for record in records for name in record.get(SCORES, ()))
        if new := [name for name in names if name not in self.spec.scores]:
            schema = with_scores(self._schema, new)
            self.write_spec(self.spec.model_copy(update={"scores": self.spec.scores + new}))
            self._schema = schema
        self._write_part(self._samples, records)

    def write_generations(self, records: Sequence[Record]) -> None:
        self._write_part(self._generations, records)

    def tidy(self) -> None:
        """Compacts the parts, and drops the generations that have their verdicts by now."""
        self._lease.confirm()
        if any("/part-" in name for name in layout.part_names(self.folder)):
            parts.compact(self.folder, self._schema)
        if names := layout.part_names(self.folder, GENERATIONS):
            tables = parts.slices(self.folder, SAMPLES, ["sample_id", "repeat"])
            stored = {key_of(row) for table in tables for row in table.to_pylist()}
            self.write_generations(list(self._without_verdicts(stored).values()))
            for name in names:
                self.folder.delete(name)

    def write_summary(self, summary: dict[str, Any]) -> None:
        self._write_json(layout.SUMMARY, summary)

    def _write_json(self, name: str, value: Any) -> None:
        self._lease.confirm()
        self.folder.write(name, layout.to_json(value))

    def _write_part(self, series: parts.PartSeries, records: Sequence[Record]) -> None:
        if records:
            self._lease.confirm()
            series.write(to_table(records, self._schema))

    def _without_verdicts(self, graded: Collection[Key]) -> dict[Key, Record]:
        rows = (row for table in parts.slices(self.folder, GENERATIONS) for row in table.to_pylist())
        return {key: row for row in rows if (key := key_of(row)) not in graded}

    def _set_damaged_parts_aside(self, say: Callable[[str], None]) -> None:
        for name in layout.part_names(self.folder) + layout.part_names(self.folder, GENERATIONS):
            if not layout.is_whole(self.folder, name):
                self.folder.move(name, f"{layout.DAMAGED}/{name.replace('/', '-')}.damaged")
                say(f"{name} is damaged. It was moved to {layout.DAMAGED}/, and its samples will be redone.")

    def _keep_columns(self, stored: RunSpec, scores: list[str]) -> None:
        """What a task no longer declares is not thrown away."""
        if layout.has_rows(self.folder):
            for column in layout.read_schema(self.folder):
                if column.name not in (*self._schema.names, *stored.scores):
                    self._schema = self._schema.append(column)
        self._schema = with_scores(self._schema, scores)
        self.spec = self.spec.model_copy(update={"scores": scores})

    def _reopen_rows(self, *, regrade_all: bool) -> None:
        """Drops failed rows, and sends those that need a verdict back to `generations/` first."""
        kept = [] if regrade_all else ["ok"]
        statuses = parts.slices(self.folder, SAMPLES, ["status"])
        if all(status in kept for table in statuses for status in table["status"].to_pylist()):
            return
        for table in parts.slices(self.folder, SAMPLES):
            rows = (row for row in table.to_pylist() if row["status"] not in (*kept, "error"))
            self.write_generations([row | _NO_VERDICT for row in rows])

        def keep(table: pa.Table) -> pa.Table:
            return table.filter(pa.array([each in kept for each in table["status"].to_pylist()], pa.bool_()))

        parts.compact(self.folder, self._schema, keep)

    def _count_finished(self) -> None:
        counts = {
            "correct": 0,
            "totals": {},
            "figures": {},
            "ungraded": 0,
            "errors": 0,
            "cause": None,
            "stopped_early": None,
        }
        self.progress = self.progress.model_copy(update=counts)
        for table in parts.slices(
            self.folder, SAMPLES, ["sample_id", "repeat", "correct", *self.spec.scores]
        ):
            self.finished.update(
                zip(table["sample_id"].to_pylist(), table["repeat"].to_pylist(), strict=True)
            )
            for name in table.column_names[2:]:
                self.progress.add_scores(name, table[name].to_pylist())
        self.progress.ok = len(self.finished)


def _check_is_ours(folder: Folder) -> None:
    """Other files, such as a job's log, may lie beside a run. Only names that we would write over matter."""
    if not folder.exists(layout.SPEC):
        for name in (layout.SUMMARY, layout.PROGRESS, layout.COMPACTED, SAMPLES, GENERATIONS):
            if folder.exists(name):
                raise BadInput(
                    f"{folder.location} holds {name} but no {layout.SPEC}, so it is not an evalfleet run. "
                    "Give another --output-dir."
                )


def _check_same_generations(folder: Folder, stored: RunSpec, asked: RunSpec) -> None:
    if changed := differences(stored.generation_settings, asked.generation_settings):
        lines = "".join(f"\n  {name}: stored {old!r}, now {new!r}" for name, (old, new) in changed.items())
        raise BadInput(
            f"{folder.location} holds a run with other settings:{lines}\n"
            "Repeat its settings to resume it, or give another --output-dir."
        )
