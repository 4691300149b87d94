"""The example of docs/watching.md, shortened: real training, Ray, transformers and MLflow."""

import json
import os
import signal
import sys

import pytest

from tests.support.commands import evalfleet_command, run, start


@pytest.mark.slow
def test_checkpoints_become_a_curve_in_the_report_and_in_mlflow(evalfleet, tmp_path, monkeypatch):
    store, evals = f"sqlite:///{tmp_path}/mlflow.db", tmp_path / "evals"
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME", raising=False)
    command = evalfleet_command(
        *("sweep", "--tasks", "examples.tiny_training:Larger", "--models", tmp_path / "step-*", "--watch"),
        *("--export", "mlflow", "--engine", "transformers", "--max-tokens", 4, "--output-dir", evals),
    )
    with start(command, env=os.environ | {"MLFLOW_TRACKING_URI": store}) as sweep:
        try:
            run([sys.executable, "examples/tiny_training.py", tmp_path, "600", "300"])
            said = ""
            while said.count("Exported to mlflow") < 2:
                line = sweep.stdout.readline()
                assert line and "incomplete" not in line and "not be exported" not in line, said + line
                said += line
        finally:
            sweep.send_signal(signal.SIGINT)
            ending = sweep.communicate(timeout=60)[0]
    assert sweep.returncode == 0, ending

    cells = json.loads(evalfleet("table", evals, "--format", "json").out)["cells"]
    curve = [(cell["step"], cell["value"]) for cell in cells]
    assert [step for step, _ in curve] == [300, 600] and curve[0][1] < curve[1][1]
    evalfleet("report", evals, "-o", tmp_path / "report.html")
    assert all(f"step {step}: {value:.1%}" in (tmp_path / "report.html").read_text() for step, value in curve)

    from mlflow import MlflowClient

    client = MlflowClient(store)
    [found] = client.search_runs([client.get_experiment_by_name("evalfleet").experiment_id])
    points = client.get_metric_history(found.info.run_id, "larger/accuracy")
    assert sorted((point.step, point.value) for point in points) == curve
