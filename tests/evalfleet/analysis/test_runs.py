import json
import re

import pytest

from evalfleet import BadInput, load_run
from evalfleet.store.folder import Folder
from evalfleet.store.lease import Lease
from tests.support.ray_cluster import REPOSITORY
from tests.support.stored_runs import answers, store_run


def test_a_finished_run(tmp_path):
    summary, samples = load_run(store_run(tmp_path, answers([1, 0, 1])))
    assert summary == json.loads((tmp_path / "summary.json").read_text())
    assert samples["correct"].to_pylist() == [True, False, True]


def test_a_run_without_a_summary_is_running_only_while_its_writer_lives(tmp_path):
    store_run(tmp_path, answers([1, 0]), status=None, total=5)
    with Lease(Folder(tmp_path)).held():
        assert load_run(tmp_path).summary["status"] == "running"
    summary = load_run(tmp_path).summary
    assert (summary["status"], summary["n"], summary["total"]) == ("incomplete", 2, 5)


def test_a_run_with_no_rows_has_an_empty_table(tmp_path):
    summary, samples = load_run(store_run(tmp_path, [], status=None, total=5))
    assert summary["metrics"]["accuracy"]["value"] is None
    assert samples["correct"].to_pylist() == []


@pytest.mark.parametrize("content", [b'{"status": "comp', b"[]", b"\xff", b'{"metrics": {}}'])
def test_a_damaged_summary_is_worked_out_again(tmp_path, content):
    store_run(tmp_path, answers([1, 0]))
    (tmp_path / "summary.json").write_bytes(content)
    assert load_run(tmp_path).summary["metrics"]["accuracy"]["value"] == 0.5


@pytest.mark.parametrize("path", ["missing", "samples", "run.json"])
def test_what_is_not_a_run_is_refused(tmp_path, path):
    store_run(tmp_path, answers([1]))
    with pytest.raises(BadInput, match="There is no run in"):
        load_run(tmp_path / path)


def test_the_examples_in_the_docs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    store_run("results/base", answers([1, 0, 0, 0]))
    store_run("results/tuned", answers([1, 1, 1, 0]))
    [example] = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/analysis.md").read_text(), re.DOTALL)
    exec(example, {})
    from_arrow, from_pandas, from_duckdb = capsys.readouterr().out.split("\n", 2)
    assert (from_arrow, from_pandas) == ("0.75 4", "0.75")
    assert "It is 2." in from_duckdb and "It is 3." in from_duckdb and "It is 1." not in from_duckdb
