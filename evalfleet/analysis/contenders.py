"""What is set side by side: runs, and the methods within a conversation run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from evalfleet.analysis.rows import Rows
from evalfleet.analysis.runs import StoredRun


@dataclass(frozen=True, eq=False)
class Contender:
    label: str
    run: StoredRun
    rows: Rows
    method: str | None = None

    def pairing_keys(self) -> list[tuple[Any, ...]]:
        """For each row, what it shares with its counterpart in any other contender."""
        sessions = self.rows.are_conversations
        names = ("dataset", "profile_id", "session_index") if sessions else ("sample_id",)
        return list(zip(*(self.rows[name] for name in (*names, "repeat")), strict=True))

    def settings(self) -> dict[str, Any]:
        return self.run.settings() | ({"method": self.method} if self.method else {})


def contenders_of(runs: Sequence[StoredRun], rows: Sequence[Rows]) -> list[list[Contender]]:
    """For each run: itself, or its methods in the order in which they were asked for."""
    contenders = []
    for label, run, own in zip(run_labels(runs), runs, rows, strict=True):
        if not (own.are_conversations and len(own)):
            contenders.append([Contender(label, run, own)])
            continue
        methods = {method: part for (method,), part in own.split("method").items()}
        asked = [method for method in run.spec.options.get("methods") or () if method in methods]
        prefix = f"{label}: " if len(runs) > 1 else ""
        contenders.append(
            [Contender(prefix + name, run, methods[name], name) for name in dict.fromkeys([*asked, *methods])]
        )
    return contenders


def run_labels(runs: Sequence[StoredRun]) -> list[str]:
    """The models' names if they tell the runs apart, or else the end of each folder's path."""
    models = [str(run.spec.models.get("model", {}).get("name") or run.name) for run in runs]
    folders = [run.folder.path("") for run in runs]
    for paths, depth in ((models, 1), (folders, 1), (folders, 2), (folders, 3)):
        labels = ["/".join(path.rstrip("/").split("/")[-depth:]) for path in paths]
        if len(set(labels)) == len(runs):
            return labels
    return [f"{run.name} ({position})" for position, run in enumerate(runs, 1)]
