"""Figures of a whole corpus. Each is a function of counts that add up over the rows."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from evalfleet.analysis.stats import Array

_STEP = 1e-6


def _bleu(sums: Array) -> float:
    """Papineni et al. 2002, with sacreBLEU's defaults: an order with no match gets a half, a quarter ..."""
    (length, wanted), matched, total = sums[:2], sums[2:6], sums[6:]
    if not (matched.any() and total.all()):
        return 0.0
    smoothed = np.where(matched, matched, 0.5 ** np.cumsum(matched == 0))
    return float(100 * np.exp(np.log(smoothed / total).mean() + min(0, 1 - wanted / length)))


def _chrf(sums: Array) -> float:
    """Popović 2015, with recall weighing twice as much, over the orders that both sides have."""
    orders = sums.reshape(-1, 3)
    given, wanted, matched = orders[orders[:, :2].all(axis=1)].T
    if not matched.any():
        return 0.0
    precision, recall = (matched / given).mean(), (matched / wanted).mean()
    return float(500 * precision * recall / (4 * precision + recall))


def _f1_by_class(sums: Array) -> Array:
    gold, predicted, hits = sums.reshape(3, -1)
    return np.asarray(2 * hits / np.where(hits, gold + predicted, 1))


def _mcc(sums: Array) -> float:
    gold, predicted, hits = sums.reshape(3, -1)
    n, n_predicted = gold.sum(), predicted.sum()
    spread = (n**2 - gold @ gold) * (n_predicted**2 - predicted @ predicted)
    return float((hits.sum() * n - gold @ predicted) / np.sqrt(spread)) if spread > 0 else 0.0


class _Formula(NamedTuple):
    of_sums: Callable[[Array], Any]
    kind: Literal["share", "count", "number"]
    of_classes: bool = True
    """Whether a row holds its gold and predicted labels, rather than its counts."""


FORMULAS = {
    "bleu": _Formula(_bleu, "count", of_classes=False),
    "chrf": _Formula(_chrf, "count", of_classes=False),
    "f1": _Formula(lambda sums: _f1_by_class(sums)[0], "share"),
    "macro_f1": _Formula(lambda sums: _f1_by_class(sums)[sums.reshape(3, -1).any(axis=0)].mean(), "share"),
    "weighted_f1": _Formula(
        lambda sums: np.average(_f1_by_class(sums), weights=np.split(sums, 3)[0]), "share"
    ),
    "mcc": _Formula(_mcc, "number"),
}


def tangent(name: str, rows: Sequence[Sequence[Any]]) -> tuple[Array, Array]:
    """Values whose mean is the figure and whose spread is its error, and what each row scores alone."""
    formula = FORMULAS[name].of_sums
    if FORMULAS[name].of_classes:
        # The positive class of a binary F1 comes first, whether or not it occurs.
        labels = dict.fromkeys([1, *(label for row in rows for label in row)])
        classes = {label: at for at, label in enumerate(labels)}
        gold, predicted = np.eye(len(classes))[
            np.array([[classes[label] for label in row] for row in rows]).T
        ]
        counts, alone = np.hstack([gold, predicted, gold * predicted]), (gold * predicted).sum(axis=1)
    else:
        counts = np.array(rows, float)
        alone = np.array([formula(row) for row in counts])
    sums = counts.sum(axis=0)
    rises = np.array([formula(sums + step) - formula(sums - step) for step in np.diag(sums * _STEP)])
    gradient = np.nan_to_num(rises / (2 * _STEP * sums))
    # The gradient's rounding error must not pass for a spread.
    offsets = ((counts * len(rows) - sums) @ gradient).round(6)
    return formula(sums) + offsets - offsets.mean(), alone
