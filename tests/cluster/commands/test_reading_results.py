"""`show`, `ls`, `compare` and `report`."""

import json
import re

import pytest

from cluster.cli import dispatch
from tests.support.commands import evalfleet_command, run
from tests.support.stored_runs import answer, answers, failure, store_run, ungraded


@pytest.fixture
def evalfleet(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def call(*arguments, expect=0):
        assert dispatch(arguments) == expect
        return capsys.readouterr()

    return call


@pytest.fixture
def mixed(tmp_path):
    rows = [
        answer(10, False, response="\x1b]0;title\x07\nSample 99: wrong"),
        answer(2, False, response="start " + "x" * 5000 + " end"),
        answer(3, True, finish_reason="length"),
        failure(answer(4, True), "ModelError: down"),
        ungraded(answer(5, True)),
    ]
    return store_run(tmp_path / "mixed", rows, status=None, total=9)


def test_show_a_partial_run(evalfleet, mixed):
    assert {"sums on tiny: incomplete, 3 of 9 samples scored", "Accuracy: 0.333"} <= set(
        evalfleet("show", mixed).out.splitlines()
    )


@pytest.mark.parametrize(
    ("flags", "listed"),
    [
        (["--wrong"], ["2: wrong", "10: wrong"]),
        (["--errors"], ["4: error", "5: ungraded"]),
        (["--truncated"], ["3: right, cut off"]),
        (["--truncated", "--wrong"], ["2: wrong", "3: right, cut off", "10: wrong"]),
    ],
)
def test_show_lists_samples_as_text(evalfleet, mixed, flags, listed):
    out = evalfleet("show", mixed, *flags).out
    assert re.findall(r"^Sample (.*)", out, re.MULTILINE) == listed
    assert "\x1b" not in out and len(out) < 3000


def test_show_lists_nothing_of_an_empty_run(evalfleet):
    assert evalfleet("show", store_run("empty", [], status=None), "--wrong").out == "0 of 0 stored samples\n"


def test_ls_finds_nested_runs_and_survives_a_damaged_one(evalfleet, tmp_path):
    store_run("a", answers([1, 0]), created_at="2026-02-01T10:30:00+00:00")
    store_run("sweep/b", [], status=None, total=7)
    store_run("damaged", answers([1]))
    (tmp_path / "damaged/run.json").write_text("{")
    (tmp_path / "notes.txt").write_text("not a run")

    out, err = evalfleet("ls", ".")
    assert [" ".join(line.split()) for line in out.splitlines()[1:]] == [
        "sweep/b sums tiny 2026-01-01 00:00 incomplete 0/7 0 - -",
        "a sums tiny 2026-02-01 10:30 complete 2/2 0 0.500 [0.095, 0.905] -",
    ]
    assert "damaged/run.json is damaged" in err


def test_ls_defaults_to_the_results_folder(evalfleet, monkeypatch):
    monkeypatch.setenv("EVALFLEET_RESULTS_DIR", "results")
    assert "no runs" in evalfleet("ls").out
    store_run("results/mine", answers([1]))
    assert "mine" in evalfleet("ls").out


def test_compare_as_text(evalfleet):
    store_run("a", answers([1, 0, 0]), model="org/base")
    store_run("b", answers([0, 1, 1, 1]), model="org/tuned")
    lines = {" ".join(line.split()) for line in evalfleet("compare", "a", "b").out.splitlines()}
    assert {
        "tuned against base, on 3 pairs",
        "Difference: +0.333",
        "Test: p = 1 (exact McNemar)",
        "Won: 2 (1, 2)",
        "Lost: 1 (0)",
        "Left out: 1 sample that only one of them has",
        "model org/base org/tuned",
    } <= lines


def test_compare_prints_json_and_nothing_else(tmp_path):
    runs = [store_run(tmp_path / str(right), answers([1] * right + [0] * (4 - right))) for right in (1, 3, 0)]
    done = run(evalfleet_command("compare", "--json", *runs))
    comparisons = json.loads(done.stdout)["comparisons"]
    assert [(each["difference"], each["n"]) for each in comparisons] == [(0.5, 4), (-0.25, 4)]
    assert list(comparisons[0]) == [
        *("first", "second", "first_accuracy", "second_accuracy", "difference", "low", "high"),
        *("p_value", "p_value_unadjusted", "test", "n", "clusters", "won", "lost", "unscored", "unmatched"),
        *("needed", "conclusion", "settings", "won_ids", "lost_ids"),
    ]
    assert done.stderr == ""


def test_report_writes_a_page(evalfleet, mixed, tmp_path):
    assert str(tmp_path / "out/page.html") in evalfleet("report", mixed, "-o", "out/page.html").out
    assert "33.3%" in (tmp_path / "out/page.html").read_text()
    assert "Cannot write" in evalfleet("report", mixed, "-o", "out", expect=2).err


@pytest.mark.parametrize("command", ["show", "ls", "compare", "report"])
def test_a_missing_folder_is_named(evalfleet, command):
    assert "nowhere" in evalfleet(command, "nowhere", expect=2).err
