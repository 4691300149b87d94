"""Paired comparisons of runs, or of the arms of a study within one run."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evalfleet.analysis import measures, stats
from evalfleet.analysis.advice import rules_version
from evalfleet.analysis.contenders import Contender, contenders_of
from evalfleet.analysis.figures import count_of, p_text
from evalfleet.analysis.observations import Observations, counted, observe
from evalfleet.analysis.rows import Rows
from evalfleet.analysis.runs import Location, StoredRun
from evalfleet.analysis.stats import Array
from evalfleet.errors import BadInput
from evalfleet.metrics import Metric
from evalfleet.store.spec import differences

_QUESTION = ("input", "choices", "reference")


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The second minus the first. The fields are those of `compare --json`: see docs/analysis.md."""

    first: str
    second: str
    first_accuracy: float
    second_accuracy: float
    difference: float
    low: float
    high: float
    p_value: float
    p_value_unadjusted: float
    test: str
    n: int
    clusters: int
    won: int
    lost: int
    unscored: int
    unmatched: int
    needed: int | None
    conclusion: str
    settings: dict[str, tuple[Any, Any]]
    won_ids: list[str]
    lost_ids: list[str]
    metric: str
    higher_is_better: bool
    is_share: bool
    first_value: float
    second_value: float
    notes: list[str]

    def left_out(self) -> str:
        reasons = {"not scored in both": self.unscored, "that only one of them has": self.unmatched}
        return ", and ".join(f"{count_of(count, 'sample')} {why}" for why, count in reasons.items() if count)


Matchup = tuple[Contender, Contender]


def compare(locations: Sequence[Location], metric: str | None = None) -> list[Comparison]:
    runs = [StoredRun.open(location) for location in locations]
    rows = [run.rows([*measures.columns(run.spec), *_QUESTION]) for run in runs]
    return compare_all(matchups(contenders_of(runs, rows)), metric)


def matchups(runs: Sequence[Sequence[Contender]]) -> list[Matchup]:
    """Each later run against the first or, given one run, each later method against its first."""
    baselines, *later = runs
    if later:
        return [matchup for run in later for matchup in _across(baselines, run)]
    if len(baselines) == 1:
        raise BadInput("Nothing to compare. Give two runs, or a conversation run with several methods.")
    return [(baselines[0], method) for method in baselines[1:]]


def compare_all(matches: Sequence[Matchup], metric: str | None = None) -> list[Comparison]:
    pairings = [_Pairing(first, second, metric) for first, second in matches]
    p_values = stats.holm([pairing.difference.p_value for pairing in pairings])
    return [pairing.conclude(p, len(pairings)) for pairing, p in zip(pairings, p_values, strict=True)]


def _across(firsts: Sequence[Contender], seconds: Sequence[Contender]) -> list[Matchup]:
    """Like with like, where the runs share methods."""
    every = [(first, second) for first in firsts for second in seconds]
    if len(firsts) == 1 or len(seconds) == 1:
        return every
    if alike := [(first, second) for first, second in every if first.method == second.method]:
        return alike
    return [(firsts[0], second) for second in seconds]


class _Pairing:
    def __init__(self, first: Contender, second: Contender, name: str | None) -> None:
        self.first, self.second = first, second
        before, after = _line_up(first, second)
        if not ((before["status"] == "ok") & (after["status"] == "ok")).any():
            raise BadInput(f"No sample is scored in both {_both(first, second)}. Resume the runs first.")
        self.metric = _metric(first, name)
        theirs = _metric(second, self.metric.name)
        if self.metric.computed:
            raise BadInput(
                f"{self.metric.name} is computed over all samples at once, so it has no paired test. "
                "Give another --metric."
            )
        self.unmatched = len(first.rows) + len(second.rows) - 2 * len(before)
        scored = counted(self.metric, before) & counted(theirs, after)
        self.unscored = int((~scored).sum())
        self.before, after = before.where(scored), after.where(scored)
        sides = (observe(self.metric, self.before), self.before), (observe(theirs, after), after)
        if not all(len(seen.values) and np.isfinite(seen.values).all() for seen, _ in sides):
            raise BadInput(f"{_both(first, second)} do not both have a figure for {self.metric.name}.")
        self.is_share = all(seen.kind == "share" for seen, _ in sides)
        self.values = [seen.value for seen, _ in sides]
        used = np.logical_or(*(np.isin(rows.indices, seen.rows.indices) for seen, rows in sides))
        self.before, self.after = self.before.where(used), after.where(used)
        (old, old_alone), (new, new_alone) = (_by_row(seen, rows.where(used)) for seen, rows in sides)
        self.gains = np.nan_to_num(new_alone - old_alone) * (1 if self.metric.higher_is_better else -1)
        self.difference = stats.paired(new - old, self.before.clusters(), of_shares=self.is_share)

    def conclude(self, p_value: float, tests: int) -> Comparison:
        difference, ids = self.difference, self.after["sample_id"]
        needed = None if p_value < stats.ALPHA else stats.clusters_needed(difference, tests)
        return Comparison(
            first=self.first.label,
            second=self.second.label,
            first_accuracy=self.values[0],
            second_accuracy=self.values[1],
            difference=difference.value,
            low=difference.low,
            high=difference.high,
            p_value=p_value,
            p_value_unadjusted=difference.p_value,
            test=difference.test if difference.clusters == len(ids) else f"clustered by {self._unit()}",
            n=len(ids),
            clusters=difference.clusters,
            won=int((self.gains > 0).sum()),
            lost=int((self.gains < 0).sum()),
            unscored=self.unscored,
            unmatched=self.unmatched,
            needed=needed,
            conclusion=self._sentence(p_value, needed),
            settings=differences(self.first.settings(), self.second.settings()),
            won_ids=list(dict.fromkeys(ids[self.gains > 0])),
            lost_ids=list(dict.fromkeys(ids[self.gains < 0])),
            metric=self.metric.name,
            higher_is_better=self.metric.higher_is_better,
            is_share=self.is_share,
            first_value=self.values[0],
            second_value=self.values[1],
            notes=list(self._notes()),
        )

    def _notes(self) -> Iterator[str]:
        first, second = self.first.run.spec, self.second.run.spec
        if first.grader == second.grader and rules_version(first) != rules_version(second):
            yield (
                f"The runs were graded by different rules (versions {rules_version(first)} and "
                f"{rules_version(second)}), which may explain a gap. `evalfleet rescore` the older one."
            )

    def _unit(self) -> str:
        if study := self.before.study:
            return study["subject_noun"]
        if self.before.known("group").any():
            return "group"
        return "sample" if self.difference.clusters == len(self.before) else "question"

    def _sentence(self, p_value: float, needed: int | None) -> str:
        difference, unit = self.difference, self._unit()
        size = abs(difference.value)
        if size == 0 and self.gains.any():
            return "No difference: as many samples were won as lost."
        if size == 0:
            return f"No difference: both get the same verdict on all {count_of(len(self.gains), 'sample')}."
        amount = f"{size * 100:.{1 if size >= 0.001 else 3}f} points" if self.is_share else f"{size:.3g}"
        direction = "higher" if difference.value > 0 else "lower"
        gap = f"{self.second.label} scores {amount} {direction} than {self.first.label}"
        if self.metric.name != "accuracy":
            gap += f" on {self.metric.name}" + ", where lower is better" * (not self.metric.higher_is_better)
        if needed is None:
            return f"The difference is real: {gap} ({p_text(p_value)})."
        if difference.clusters == 1:
            return f"{gap}, but one {unit} cannot tell that from chance. It would take several."
        return (
            f"This could be chance: {gap} ({p_text(p_value)}). It would take about {_round_up(needed):,} "
            f"{unit}s to tell a gap of that size, and there are {difference.clusters:,}."
        )


def _metric(contender: Contender, name: str | None) -> Metric:
    run = contender.run
    if name is None:
        return measures.headline(run.spec, contender.rows)
    return measures.named(name, run.spec, run.folder.location)


def _by_row(seen: Observations, rows: Rows) -> tuple[Array, Array]:
    """A value for each row, with the same mean as the observations, and what the row scores alone."""
    counts, sums, alone = (
        np.bincount(seen.rows.indices, weights, rows.indices.max() + 1)[rows.indices]
        for weights in (None, seen.values, seen.alone)
    )
    stretch = len(rows) / len(seen.values)
    return seen.values.mean() * (1 - counts * stretch) + sums * stretch, alone / np.where(
        counts, counts, np.nan
    )


def _line_up(first: Contender, second: Contender) -> tuple[Rows, Rows]:
    """The rows that both have, in one order. Data is judged by these rows, so a subset is no other data."""
    for contender in (first, second):
        if not len(contender.rows):
            raise BadInput(f"{contender.run.folder.location} has no samples yet. Let it run, or resume it.")
    positions = {key: position for position, key in enumerate(second.pairing_keys())}
    shared = [
        (position, positions[key]) for position, key in enumerate(first.pairing_keys()) if key in positions
    ]
    if not shared:
        raise BadInput(
            f"{_both(first, second)} have no sample in common. Compare runs that are on the same data."
        )
    before, after = first.rows.where([at for at, _ in shared]), second.rows.where([at for _, at in shared])
    for name in _QUESTION:
        if len(changed := np.flatnonzero(before[name] != after[name])):
            raise BadInput(
                f"{_both(first, second)} are on different data: `{name}` differs in {len(changed):,} of "
                f"{count_of(len(shared), 'shared sample')}, such as {before['sample_id'][changed[0]]!r}. "
                "Compare runs that are on the same data."
            )
    return before, after


def _both(first: Contender, second: Contender) -> str:
    if first.run is second.run:
        return f"{first.label} and {second.label}"
    return f"{first.run.folder.location} and {second.run.folder.location}"


def _round_up(count: int) -> int:
    """To two significant digits."""
    step = 10 ** max(0, len(str(count)) - 2)
    return int(math.ceil(count / step) * step)
