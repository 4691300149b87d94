"""Raising --num-questions or --repeats asks only for what is new."""

import pytest

from evalfleet import load_run
from tests.support.model_server import ModelServer, add_up, write_sums


@pytest.fixture
def asked_by(evalfleet, tmp_path, monkeypatch):
    """Runs GSM8K, and returns how many requests that took."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EVALFLEET_RESULTS_DIR", str(tmp_path / "results"))
    data = write_sums(tmp_path / "sums.jsonl", 20)
    with ModelServer(add_up) as server:

        def run(*flags, expect=0):
            server.requests.clear()
            common = ["--local-data-path", data, "--num-shots", 0, "--base-url", server.url]
            evalfleet("run", "gsm8k", *common, *flags, expect=expect)
            return len(server.requests)

        yield run


def test_in_its_own_folder(asked_by):
    assert asked_by("--num-questions", 8, "--output-dir", "run") == 8
    assert asked_by("--num-questions", 12, "--output-dir", "run") == 4
    assert asked_by("--num-questions", 12, "--repeats", 2, "--output-dir", "run") == 12
    summary, samples = load_run("run")
    assert (summary["status"], samples.num_rows, summary["metrics"]["accuracy"]["value"]) == (
        "complete",
        24,
        0.75,
    )
    asked_by("--num-questions", 8, "--repeats", 2, "--output-dir", "run", expect=2)
    asked_by("--num-questions", 12, "--output-dir", "run", expect=2)


def test_with_no_folder_named_the_smaller_run_is_left_whole(asked_by, tmp_path):
    assert [asked_by("--num-questions", size) for size in (8, 12, 20, 8)] == [8, 4, 8, 0]
    assert sorted(load_run(folder).summary["n"] for folder in (tmp_path / "results").iterdir()) == [8, 12, 20]


def test_rows_that_another_grader_judged_are_graded_again(asked_by, tmp_path):
    asked_by("--num-questions", 8, "--grader", "exact")
    assert asked_by("--num-questions", 12) == 4
    runs = [load_run(folder).summary for folder in (tmp_path / "results").iterdir()]
    assert {run["n"]: run["metrics"]["accuracy"]["value"] for run in runs} == {8: 0, 12: 0.75}


def test_other_questions_or_settings_are_not_taken_over(asked_by, tmp_path):
    asked_by("--num-questions", 8)
    assert asked_by("--num-questions", 12, "--max-tokens", 9) == 12
    data = tmp_path / "sums.jsonl"
    data.write_text(data.read_text().replace("#### 3", "#### 4"))
    assert asked_by("--num-questions", 12) == 12
