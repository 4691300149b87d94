"""The content of `summary.json`. Its names are part of the stored format: see docs/analysis.md."""

from collections import Counter, defaultdict
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from evalfleet.analysis import stats
from evalfleet.analysis.rows import Rows
from evalfleet.analysis.stats import Array, Estimate
from evalfleet.store.folder import Folder
from evalfleet.store.layout import read_samples
from evalfleet.store.spec import Progress, RunSpec

Summary: TypeAlias = dict[str, Any]

_COLUMNS = (
    *("sample_id", "repeat", "group", "status", "correct", "prediction", "error"),
    *("finish_reason", "completion_tokens"),
    *("dataset", "method", "profile_id", "session_index", "end_reason"),
    *("turns", "enforcements", "user_tokens", "rewards", "cost_usd"),
)
_CAUSES_KEPT = 5
_CAUSE_LENGTH = 300


def summarize(folder: Folder, spec: RunSpec, progress: Progress, status: str) -> Summary:
    columns = list(dict.fromkeys([*_COLUMNS, *spec.breakdowns]))
    return summarize_rows(Rows(read_samples(folder, columns)), spec, progress, status)


def summarize_rows(rows: Rows, spec: RunSpec, progress: Progress, status: str) -> Summary:
    output_tokens = int(np.nansum(rows.numbers("completion_tokens")))
    costs = [usage.cost_usd for usage in progress.usage.values() if usage.cost_usd is not None]
    summary = {
        "status": status,
        "task": spec.task,
        "model": spec.models.get("model", {}).get("name"),
        "total": spec.total,
        **_counts(rows),
        "cause": progress.cause,
        "error_causes": _error_causes(rows),
        "notes": spec.notes,
        "metrics": _as_json(_metrics(rows, spec)),
        "breakdowns": {
            name: {
                label: {"n": n, **score._asdict()}
                for label, (n, score) in breakdown(rows.scored, name).items()
            }
            for name in spec.breakdowns
        },
        "latency_s": progress.elapsed_s,
        "output_tokens": output_tokens,
        "output_tokens_per_s": _rate(output_tokens, progress.elapsed_s),
        "usage": {role: usage.model_dump() for role, usage in progress.usage.items()},
        "cost_usd": sum(costs) if costs else None,
    }
    if rows.are_conversations:
        summary["sessions_per_hour"] = _rate(3600 * len(rows.generated), progress.elapsed_s)
        summary["conversations"] = _conversations(rows, progress.elapsed_s, sum(costs) if costs else None)
    return summary


def accuracy(scored: Rows) -> Estimate:
    return stats.share(scored.numbers("correct"), scored.clusters())


def breakdown(scored: Rows, name: str) -> dict[str, tuple[int, Estimate]]:
    parts = scored.where(scored.known(name)).split(name)
    return {str(label): (len(part), accuracy(part)) for (label,), part in parts.items()}


def _counts(rows: Rows) -> dict[str, int]:
    counts = Counter(rows["status"])
    return {"n": counts["ok"], "errors": counts["error"], "ungraded": counts["ungraded"]}


def _rate(count: int, seconds: float) -> float | None:
    return count / seconds if seconds > 0 else None


def _as_json(metrics: dict[str, Estimate]) -> dict[str, dict[str, float | None]]:
    return {name: estimate._asdict() for name, estimate in metrics.items()}


def _error_causes(rows: Rows) -> list[dict[str, Any]]:
    causes = Counter(cause[:_CAUSE_LENGTH] for cause in rows["error"] if cause)
    commonest = sorted(causes.items(), key=lambda item: (-item[1], item[0]))[:_CAUSES_KEPT]
    return [{"cause": cause, "count": count} for cause, count in commonest]


def _metrics(rows: Rows, spec: RunSpec) -> dict[str, Estimate]:
    scored, generated = rows.scored, rows.generated
    correct, read = scored.numbers("correct") == 1, scored.known("prediction")
    # A judge, or a task's own scoring, may decide without ever naming the answer that it saw.
    names_answers = read.any() or not (spec.grader == "llm" or correct.any())
    metrics = {
        "accuracy": accuracy(scored),
        "invalid": stats.share(~correct & ~read, scored.clusters()) if names_answers else Estimate(),
        "truncated": stats.share(generated["finish_reason"] == "length", generated.clusters()),
    }
    if spec.repeats > 1:
        metrics |= _repeat_metrics(scored, spec.repeats)
        if not names_answers:
            metrics["majority_vote"] = Estimate()
    return metrics


def _repeat_metrics(scored: Rows, repeats: int) -> dict[str, Estimate]:
    """One value for each question, from those of its answers that were scored."""
    questions = stats.number(scored["sample_id"])
    clusters = scored.clusters()[np.unique(questions, return_index=True)[1]]
    correct = scored.numbers("correct")
    answered, right = np.bincount(questions), np.bincount(questions, correct)
    metrics = {}
    for k in sorted({repeats} | {2**power for power in range(repeats.bit_length())}):
        enough = answered >= k
        counts = zip(answered[enough], right[enough], strict=True)
        chances = np.array([stats.pass_at_k(int(n), int(hits), k) for n, hits in counts])
        metrics[f"pass@{k}"] = stats.share(chances, clusters[enough])
    predictions = scored["prediction"]
    by_question = np.split(np.argsort(questions), np.cumsum(answered))[:-1]
    votes = np.array([_majority(predictions[answers], correct[answers]) for answers in by_question])
    return metrics | {"majority_vote": stats.share(votes, clusters)}


def _majority(predictions: Array, correct: Array) -> float:
    """The chance that the commonest answer is right, a tie being broken at random. No answer, no vote."""
    verdicts = defaultdict(list)
    for prediction, verdict in zip(predictions, correct, strict=True):
        if prediction is not None:
            verdicts[prediction].append(verdict)
    most = max(map(len, verdicts.values()), default=0)
    winners = [verdict for votes in verdicts.values() if len(votes) == most for verdict in votes]
    return sum(winners) / len(winners) if winners else 0.0


def _conversations(rows: Rows, elapsed_s: float, cost_usd: float | None) -> list[dict[str, Any]]:
    # Grading is paid for by the run, not by a row, so the run's cost is shared out.
    weight = "cost_usd" if np.nansum(rows.numbers("cost_usd")) else "turns"
    whole = float(np.nansum(rows.numbers(weight)))
    return [
        {
            "method": method,
            "dataset": dataset,
            **_counts(part),
            "profiles": len(set(part["profile_id"])),
            "metrics": _as_json(_session_metrics(part) | _trends(part)),
            "sessions": [
                {"session_index": index, "n": len(same.scored), "metrics": _as_json(_session_metrics(same))}
                for (index,), same in part.split("session_index").items()
            ],
            "sessions_per_hour": _rate(3600 * len(part.generated), elapsed_s),
            "cost_usd": cost_usd and whole and cost_usd * float(np.nansum(part.numbers(weight))) / whole,
        }
        for (dataset, method), part in rows.split("dataset", "method").items()
    ]


def _session_metrics(rows: Rows) -> dict[str, Estimate]:
    held = rows.generated
    profiles = held.clusters()
    rewards = [
        [turn["reward"] for turn in own or () if turn["reward"] is not None] for own in held["rewards"]
    ]
    return {
        "success_rate": accuracy(rows.scored),
        "timeout_rate": stats.share(held["end_reason"] == "max_turns", profiles),
        **{
            name: stats.mean(held.numbers(name), profiles, floor=0.0)
            for name in ("user_tokens", "enforcements", "turns")
        },
        "reward": stats.mean(np.fromiter(chain(*rewards), float), profiles.repeat([*map(len, rewards)])),
    }


def _trends(rows: Rows) -> dict[str, Estimate]:
    def trend(part: Rows, name: str) -> Estimate:
        return stats.trend(part.numbers(name), part.numbers("session_index"), part.clusters())

    return {
        "success_trend": trend(rows.scored, "correct"),
        "user_tokens_trend": trend(rows.generated, "user_tokens"),
        "enforcements_trend": trend(rows.generated, "enforcements"),
    }
