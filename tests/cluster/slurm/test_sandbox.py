"""The sandbox on a real shard, in a real Slurm job."""

import json

import pytest

from evalfleet import load_run
from tests.support.commands import evalfleet_command, run
from tests.support.model_server import ModelServer, question_in

pytestmark = pytest.mark.slow


def test_a_job_grades_code_that_sees_nothing_of_the_job(slurm, tmp_path):
    questions = tmp_path / "code.jsonl"
    with ModelServer(lambda body: f"import os, urllib.request\nseen = {question_in(body)}") as server:
        looks = ["dict(os.environ)", f"os.path.exists({str(questions)!r})"]
        looks += [f"urllib.request.urlopen('{server.url}/models')", "exit(0)"]
        questions.write_text(
            "\n".join(json.dumps({"prompt": look, "tests": "assert not seen"}) for look in looks)
        )
        task = ["python", "-m", "tasks.custom", "--grader", "python-tests", "--base-url", server.url]
        task += ["--local-data-path", questions, "--output-dir", "run"]
        submitted = run(evalfleet_command("slurm", "--", *task), env=slurm.env, cwd=tmp_path)
        slurm.wait_for(submitted.stdout.split()[-1], "COMPLETED")
    rows = load_run(tmp_path / "run")[1].sort_by("sample_id").to_pylist()
    assert [row["correct"] for row in rows] == [True, True, False, False]
    assert "Connection refused" in rows[2]["grader_reason"]
