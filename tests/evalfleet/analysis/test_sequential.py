"""`--against`: its rule in seeded simulations, and how a run that it stopped is read."""

import random
from statistics import median

import pytest
from scipy.special import beta

from evalfleet import BadInput, Sample, load_run
from evalfleet.analysis import stats
from evalfleet.analysis.compare import compare_runs
from evalfleet.analysis.sequential import Against, SignTest
from evalfleet.analysis.table import tabulate
from evalfleet.store.spec import Progress
from tests.support.stored_runs import answer, failure, first_right, store_run


def simulate(chance, wins, losses, questions=1319):
    """The verdict, and the questions that it took."""
    test = SignTest()
    for asked, gain in enumerate(
        chance.choices((1, -1, 0), (wins, losses, 1 - wins - losses), k=questions), 1
    ):
        test.add(gain)
        if gain and test.decided:
            return True, asked
    return test.differs, questions


def samples_of(rows):
    return [
        Sample(id=row["sample_id"], input=row["input"], reference=row["reference"], group=row.get("group"))
        for row in rows
    ]


def test_the_evidence_is_the_beta_mixtures():
    assert 1 / stats.anytime_p(20, 4) == pytest.approx(2**24 * beta(22, 6) / beta(2, 2))


@pytest.mark.parametrize(("discordant", "questions"), [(0.3, 1319), (0.1, 200)])
def test_equal_models_differ_at_most_five_times_in_a_hundred(discordant, questions):
    chance = random.Random(0)
    alarms = sum(simulate(chance, discordant / 2, discordant / 2, questions)[0] for _ in range(1500))
    assert 0 < alarms / 1500 <= 0.05


def test_a_wide_gap_is_found_in_a_few_questions():
    chance = random.Random(0)
    verdicts, asked = zip(*(simulate(chance, 499 / 1319, 43 / 1319) for _ in range(200)), strict=True)
    assert all(verdicts) and median(asked) < 50


def test_only_a_finished_prefix_is_judged(tmp_path):
    baseline, rows = store_run(tmp_path, first_right(0)), first_right(200)
    against = Against(baseline, samples_of(rows), repeats=1, seed=0)
    order = [int(sample.id) for sample in against.samples]
    assert sorted(order) == list(range(200)) != order
    assert against.samples != Against(baseline, samples_of(rows), repeats=1, seed=1).samples

    assert not against.add(rows[at] for at in order[1:100])
    assert against.outcome() is None
    assert against.add([failure(rows[order[0]])])
    outcome = against.outcome()
    assert (outcome["won"], outcome["lost"], outcome["judged"]) == (12, 0, [*map(str, order[:13])])


def test_a_group_is_one_piece_of_evidence_and_keeps_its_order(tmp_path):
    def rows(correct):
        return [answer(at, correct, group=str(at // 10)) for at in range(50)]

    against = Against(store_run(tmp_path, rows(False)), samples_of(rows(True)), repeats=1, seed=0)
    assert [int(sample.id) % 10 for sample in against.samples] == list(range(10)) * 5
    assert not against.add(rows(True))
    assert against.outcome().items() >= {"won": 5, "differs": False, "judged": None}.items()


@pytest.mark.parametrize(
    ("other", "cause"), [(answer(0, 1, input="?"), "other data"), (answer(7, 1), "none of")]
)
def test_a_baseline_on_other_data_is_refused(tmp_path, other, cause):
    with pytest.raises(BadInput, match=cause):
        Against(store_run(tmp_path, first_right(1, 2)), samples_of([other]), repeats=1, seed=0)


def test_a_baselines_answers_that_came_out_of_turn_are_never_evidence(tmp_path):
    quick, rows = first_right(100, 100), first_right(0)
    with pytest.raises(BadInput, match="is unfinished"):
        Against(store_run(tmp_path / "a", quick, total=200, status=None), samples_of(rows), repeats=1, seed=0)

    progress = Progress(against={"judged": ["0", "1"]})
    stopped = store_run(tmp_path / "b", quick, total=200, status=None, progress=progress)
    against = Against(stopped, samples_of(rows), repeats=1, seed=0)
    assert not against.add(rows)
    assert against.outcome()["lost"] == 2


def test_a_stopped_run_is_read_by_its_prefix_and_keeps_its_guarantee(evalfleet, tmp_path):
    baseline, rows = store_run(tmp_path / "a", first_right(150), model="a"), first_right(50)
    against = Against(baseline, samples_of(rows), repeats=1, seed=0)
    prefix = []
    while not against.add(prefix):
        prefix.append(rows[int(against.samples[len(prefix)].id)])
    out_of_turn = [row for row in rows[:50] if row not in prefix]
    progress = Progress(against=against.outcome())
    run = store_run(
        tmp_path / "b", prefix + out_of_turn, model="b", total=200, status="incomplete", progress=progress
    )

    summary = load_run(run).summary
    assert (summary["stopped_early"], summary["n"]) == (True, len(prefix))
    assert summary["metrics"]["accuracy"]["value"] == sum(row["correct"] for row in prefix) / len(prefix)
    out = evalfleet("show", run).out
    assert "sums on b: stopped early" in out and f"This run is worse than {baseline}" in out

    [result] = compare_runs(baseline, run)
    assert (result.test, result.n, result.is_worse) == ("sequential sign test", len(prefix), True)
    assert result.p_value == summary["against"]["p_value"] > stats.mcnemar(result.won, result.lost)
    assert result.low < -0.5 < result.high < 0 and "b stopped early" in result.notes[0]
    assert compare_runs(baseline, run, margin=0.4)[0].is_worse is None
    assert compare_runs(run, baseline)[0].is_worse is False
    cells = tabulate([tmp_path]).cells
    assert [(cell.status, cell.best, cell.tied) for cell in cells] == [
        ("complete", True, False),
        ("stopped early", False, False),
    ]
