import re

import pytest


@pytest.mark.slow
@pytest.mark.parametrize(("suite", "tasks", "chats"), [("base", 7, 0), ("instruct", 5, 5)])
def test_every_task_loads_in_the_suites_style(evalfleet, data_dir, monkeypatch, suite, tasks, chats):
    monkeypatch.setenv("EVALFLEET_DATA_DIR", str(data_dir))
    flags = ["--models", "m", "--base-url", "http://127.0.0.1:9/v1", "--dry-run"]
    _, *cells = re.split(r"^m/", evalfleet("sweep", suite, *flags).out, flags=re.MULTILINE)
    assert (len(cells), sum("| [user]" in cell for cell in cells)) == (tasks, chats)
    assert {"lm-eval-mmlu: 14,042 samples", "gsm8k: 1,319 samples"} <= {cell.split("\n")[0] for cell in cells}
