import json

import pytest

from evalfleet import load_run
from tests.support.model_server import ModelServer, add_up, write_sums


@pytest.fixture
def run(evalfleet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = write_sums(tmp_path / "sums.jsonl", 200)
    with ModelServer(lambda body: " It is -1." if body["model"] == "bad" else add_up(body)) as server:

        def run(model, *flags):
            server.requests.clear()
            common = [
                "--local-data-path",
                data,
                "--num-shots",
                0,
                "--base-url",
                server.url,
                "--concurrency",
                2,
            ]
            printed = evalfleet("run", "gsm8k", *common, "--model-path", model, "--output-dir", model, *flags)
            return printed.out, len(server.requests)

        run("good")
        yield run


def test_a_clear_difference_stops_it_early_and_the_same_command_finishes_it(evalfleet, run):
    printed, asked = run("bad", "--against", "good")
    assert asked < 100
    assert "stopped early" in printed.lower()
    assert "stopped early" in evalfleet("table", "good", "bad").out
    assert run("bad", "--against", "good")[1] == 0

    run("bad")
    summary = load_run("bad").summary
    assert (summary["status"], summary["n"], summary.get("stopped_early", False)) == ("complete", 200, False)


def test_an_equal_model_runs_to_the_end(run, tmp_path):
    assert run("same", "--against", "good")[1] == 200
    assert json.loads((tmp_path / "same" / "progress.json").read_text())["against"]["differs"] is False
