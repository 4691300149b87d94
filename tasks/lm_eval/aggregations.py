"""lm-eval's aggregations as `Metric`s, which are data: intervals and paired tests then need only the rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import sacrebleu
from lm_eval.api.metrics import brier_score, mean

from tasks.lm_eval import harness


@dataclass(frozen=True)
class Aggregation:
    read: Callable[[Any], tuple[Any, ...]]
    """From a document's value: its own score or None, and then one value for each of `columns`."""
    columns: dict[str, Any] = field(default_factory=dict)
    """The types of the columns that the metric is made of, by the field of `Metric` that names each."""
    metric: dict[str, Any] = field(default_factory=dict)
    """Its other fields."""


def _ratio(parts: Callable[[Any], Any] = tuple, scale: float = 1.0, exponential: bool = False) -> Aggregation:
    def read(value: Any) -> tuple[float | None, float, float]:
        total, count = map(float, parts(value))
        own = scale * total / count if count else math.inf
        if exponential:
            own = math.exp(own) if own < 700 else math.inf
        return own if math.isfinite(own) else None, total, count

    return Aggregation(read, {"of": float, "per": float}, {"scale": scale, "exponential": exponential})


@cache
def _sacrebleu(name: str) -> Any:
    return sacrebleu.CHRF(word_order=2) if name == "CHRF++" else getattr(sacrebleu, name)()


def _of_segments(formula: str, name: str) -> Aggregation:
    def read(pair: Any) -> tuple[Any, ...]:
        return harness.segment_statistics(_sacrebleu(name), pair)[::-1]

    return Aggregation(read, {"of": list[float]}, {"formula": formula})


def _of_classes(formula: str) -> Aggregation:
    def read(pair: Any) -> tuple[None, list[str]]:
        return None, [label if isinstance(label, str) else f"{float(label):g}" for label in pair]

    return Aggregation(read, {"of": list[str]}, {"formula": formula})


AGGREGATIONS = {
    "mean": Aggregation(lambda value: (float(value),)),
    "nanmean": Aggregation(lambda value: (None if math.isnan(value) else float(value),)),
    "brier_score": Aggregation(lambda value: (float(brier_score([value])),)),
    "micro_f1_score": Aggregation(lambda pair: (float(pair[0] == pair[1]),)),
    "perplexity": Aggregation(lambda value: (float(value),), metric={"scale": -1.0, "exponential": True}),
    "weighted_perplexity": _ratio(scale=-1.0, exponential=True),
    "bits_per_byte": _ratio(scale=-1 / math.log(2)),
    "agg_inst_level_acc": _ratio(lambda followed: (sum(followed), len(followed))),
    "ter": _ratio(lambda pair: harness.segment_statistics(_sacrebleu("TER"), pair)[0], scale=100.0),
    "bleu": _of_segments("bleu", "BLEU"),
    "chrf": _of_segments("chrf", "CHRF"),
    "chrfpp": _of_segments("chrf", "CHRF++"),
    "f1_score": _of_classes("f1"),
    "macro_f1_score": _of_classes("macro_f1"),
    "weighted_f1_score": _of_classes("weighted_f1"),
    "matthews_corrcoef": _of_classes("mcc"),
    "other": Aggregation(
        lambda value: (value if isinstance(value, int | float) and math.isfinite(value) else None,),
        metric={"computed": True},
    ),
}
"""By the name of lm-eval's function. Any `other` is called itself, when the run ends."""


def function_for(task: Any, metric: str) -> Any:
    return task.aggregation().get(metric, mean)


def aggregation_name(task: Any, metric: str) -> str:
    """A user's function may do anything under a known name."""
    function = function_for(task, metric)
    is_known = getattr(function, "__module__", "").startswith("lm_eval.")
    return function.__name__ if is_known and getattr(function, "__name__", "") in AGGREGATIONS else "other"
