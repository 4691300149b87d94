import itertools

import pytest
import scipy.stats

from evalfleet import BadInput
from evalfleet.analysis.compare import compare_runs
from tests.support.stored_runs import (
    answer,
    answers,
    failure,
    session,
    simulated_sessions,
    store_run,
    ungraded,
)


@pytest.fixture
def stored(tmp_path):
    names = (f"run-{letter}" for letter in "abcdef")
    return lambda rows, **changes: store_run(tmp_path / next(names), rows, **changes)


@pytest.mark.parametrize("rows", [answers([1, 0, 1]), simulated_sessions({"vanilla": 0, "rag": 0.1})])
def test_a_run_does_not_differ_from_itself(stored, rows):
    location = stored(rows)
    for result in compare_runs(location, location):
        assert (result.difference, result.p_value, result.needed, result.settings) == (0, 1, None, {})
        assert result.low < 0 < result.high
        assert result.conclusion.startswith("No difference: both get the same verdict")


def test_pairs_are_found_by_id_and_failures_are_left_out(stored):
    first, second = answers([1, 0, 0, 1, 1, 1]), answers([0, 1, 1, 1, 0, 0, 1, 1])
    first[4], second[5] = failure(first[4]), ungraded(second[5])
    [result] = compare_runs(stored(first), stored(second[::-1], data_hash="other"))
    assert (result.n, result.difference, result.won_ids, result.lost_ids) == (4, 0.25, ["1", "2"], ["0"])
    assert result.left_out() == "2 samples not scored in both, and 2 samples that only one of them has"


def test_a_small_gap_says_what_it_would_take(stored):
    first, second = answers([1] * 20 + [0] * 180), answers([0] * 175 + [1] * 25)
    [result] = compare_runs(stored(second), stored(first))
    assert result.conclusion == (
        "This could be chance: run-b scores 2.5 points lower than run-a (p = 0.55). "
        "It would take about 2,900 samples to tell a gap of that size, and there are 200."
    )


def test_holms_correction_decides_the_conclusion(stored):
    base, better, same = (stored(answers([1] * right + [0] * (20 - right))) for right in (0, 6, 1))
    assert "is real" in compare_runs(base, better)[0].conclusion
    result, _ = compare_runs(base, better, same)
    assert (result.p_value_unadjusted, result.p_value) == pytest.approx((1 / 32, 1 / 16))
    assert "could be chance" in result.conclusion


def test_repeats_are_not_independent_evidence(stored):
    def rows(right):
        return [
            answer(at, at < right, repeat=repeat) for at, repeat in itertools.product(range(10), range(8))
        ]

    [result] = compare_runs(stored(rows(0), repeats=8), stored(rows(2), repeats=8))
    assert (result.n, result.clusters, result.test) == (80, 10, "clustered by question")
    assert result.p_value == pytest.approx(scipy.stats.ttest_1samp([1] * 2 + [0] * 8, 0).pvalue)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ([answer(0, True, input="Something else?")], "`input` differs in 1 of 1 shared sample"),
        ([answer(0, True, reference="9")], "`reference` differs"),
        ([answer(0, True, choices=["1", "2"])], "`choices` differs"),
        ([answer(7, True)], "no sample in common"),
        ([session("rag", 0, 0, True)], "no sample in common"),
        ([failure(answer(0, True))], "No sample is scored in both"),
        ([], "has no samples yet"),
    ],
)
def test_runs_that_cannot_be_paired_are_refused(stored, other, cause):
    with pytest.raises(BadInput, match=cause):
        compare_runs(stored(answers([1, 0])), stored(other))


def test_one_plain_run_is_not_enough(stored):
    with pytest.raises(BadInput, match="Give two runs"):
        compare_runs(stored(answers([1])))


def test_methods_compare_alike_within_a_run_and_across_runs(stored):
    rows = simulated_sessions({"vanilla": 0, "rag": 0.1})
    vanilla, rag = rows[:60], rows[60:]
    [within] = compare_runs(stored(rows, options={"methods": ["vanilla", "rag"]}))
    [across] = compare_runs(stored(vanilla), stored(rag))

    def by_profile(rows):
        return [sum(row["correct"] for row in rows[at : at + 6]) for at in range(0, 60, 6)]

    assert (within.first, within.second, within.test) == ("vanilla", "rag", "clustered by profile")
    assert within.p_value == pytest.approx(scipy.stats.ttest_rel(by_profile(rag), by_profile(vanilla)).pvalue)
    assert (across.difference, across.p_value, across.n) == (within.difference, within.p_value, 60)
    assert across.settings == {"method": ("vanilla", "rag")}
