"""`compare` among checkpoints, and as a gate."""

import json

import pytest

from evalfleet.analysis.compare import compare_runs
from tests.support.stored_runs import answer, failure, first_right, store_run, store_sweep


def test_the_best_meets_the_runner_up(evalfleet, tmp_path):
    runs = [
        store_run(tmp_path / name, first_right(right))
        for name, right in zip("abcd", (40, 100, 70, 104), strict=True)
    ]
    baseline = compare_runs(*runs)
    [final] = baseline.leaders
    assert [(each.first, each.second) for each in baseline] == [("a", "b"), ("a", "c"), ("a", "d")]
    assert (final.first, final.second, final.won, final.p_value) == ("b", "d", 4, pytest.approx(1 / 8))
    assert not compare_runs(runs[1], runs[0], runs[3]).leaders
    assert "d against b" in evalfleet("compare", *runs).out
    assert json.loads(evalfleet("compare", *runs, "--json").out)["leaders"][0]["first"] == "b"


def test_models_are_compared_task_by_task_and_corrected(evalfleet, tmp_path):
    store_sweep(tmp_path, {"step-8/a": 100, "step-8/b": 100, "step-9/a": 94, "step-9/b": 101})
    folders = tmp_path / "step-8", tmp_path / "step-9"
    a, b = json.loads(evalfleet("compare", *folders, "--json", "--fail-if-worse").out)["comparisons"]
    assert (a["task"], a["first"], a["second"], b["task"]) == ("a", "step-8", "step-9", "b")
    assert (a["p_value_unadjusted"], a["p_value"]) == pytest.approx((1 / 32, 1 / 16))
    assert "b: step-9 against step-8" in evalfleet("compare", *folders).out
    evalfleet("compare", *(folder / "a" for folder in folders), "--fail-if-worse", expect=1)


def test_a_task_that_one_model_lacks_keeps_the_gate_shut(evalfleet, tmp_path):
    store_sweep(tmp_path, {"old/a": 100, "old/b": 100, "new/a": 100, "bad/a": 50})
    assert "Left out, b: " in evalfleet("compare", tmp_path / "old", tmp_path / "new").out
    evalfleet("compare", tmp_path / "old", tmp_path / "new", "--fail-if-worse", expect=3)
    assert (
        "bad on a"
        in evalfleet("compare", tmp_path / "old", tmp_path / "bad", "--fail-if-worse", expect=1).err
    )


@pytest.mark.parametrize(
    ("right", "stored", "margin", "code"),
    [
        *[(100, 200, 0, 0), (98, 200, 0, 0), (150, 200, 0, 0), (70, 200, 0, 1)],
        *[(70, 200, 0.05, 1), (70, 200, 0.14, 0), (70, 200, 0.2, 0)],
        *[(100, 199, 0, 0), (70, 199, 0, 1), (100, 100, 0, 3), (70, 100, 0, 3), (100, 0, 0, 3)],
    ],
)
def test_the_gate(evalfleet, tmp_path, right, stored, margin, code):
    rows = first_right(right)
    rows[stored:] = map(failure, rows[stored:])
    second = store_run(tmp_path / "b", rows, status="complete" if stored == 200 else "incomplete")
    first = store_run(tmp_path / "a", first_right(100))
    evalfleet("compare", first, second, "--fail-if-worse", "--margin", margin, expect=code)


@pytest.mark.parametrize(("rise", "total", "code"), [(1, 20, 1), (-1, 20, 0), (-1, 21, 3)])
def test_the_gate_where_lower_is_better(evalfleet, tmp_path, rise, total, code):
    def store(name, rise):
        rows = [answer(at, True, loss=5 + rise * (1 + at % 3)) for at in range(20)]
        declared = {"scores": ["loss"], "metrics": [{"name": "loss", "higher_is_better": False}]}
        return store_run(
            tmp_path / name, rows, total=total, status="complete" if total == 20 else None, **declared
        )

    evalfleet("compare", store("a", 0), store("b", rise), "--metric=loss", "--fail-if-worse", expect=code)


def test_a_margin_needs_the_gate(evalfleet):
    assert "--fail-if-worse" in evalfleet("compare", "a", "b", "--margin", 0.1, expect=2).err
