import pytest

from tests.support.lm_eval_runs import SCRIPTED, Ours, answering


@pytest.fixture
def model():
    with answering(Ours()) as model:
        yield model


@pytest.fixture
def public_data(data_dir, monkeypatch):
    monkeypatch.setenv("EVALFLEET_DATA_DIR", str(data_dir))
    return data_dir


@pytest.fixture
def own_data(tmp_path, monkeypatch):
    monkeypatch.setenv("EVALFLEET_DATA_DIR", str(tmp_path))
    return tmp_path


@pytest.fixture
def run(evalfleet, model, tmp_path):
    """Runs lm-eval/NAME on the scripted model, into `tmp_path`/run, with the tasks in `tmp_path`/tasks."""

    def command(name, *flags, **options):
        own = ["--include_path", tmp_path / "tasks"] if (tmp_path / "tasks").exists() else []
        return evalfleet(
            "run", f"lm-eval/{name}", *SCRIPTED, "--output-dir", tmp_path / "run", *own, *flags, **options
        )

    return command
