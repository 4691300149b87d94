from pathlib import Path

from cluster.cli import dispatch
from evalfleet.system.paths import user_path


def test_only_a_known_home_is_expanded():
    assert user_path("~/runs") == Path.home() / "runs"
    assert user_path("~results/runs") == Path("~results/runs")


def test_a_mistyped_home_is_a_missing_run(capsys):
    assert dispatch(["show", "~results/run"]) == 2
    assert "~results/run" in capsys.readouterr().err
