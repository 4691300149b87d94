import pytest

from evalfleet import load_run
from tests.support.commands import evalfleet_command, run
from tests.support.lm_eval_runs import CHOICE, questions, save_task
from tests.support.tiny_models import plain_likelihoods, save_adapter, save_tiny_model


@pytest.mark.slow
def test_a_sweep_of_adapters_loads_one_model_and_scores_as_merged_models_do(ray_cluster, tmp_path):
    base, rows = save_tiny_model(tmp_path / "base"), questions(4)
    saved = [save_adapter(base, tmp_path / f"step-{step}", step) for step in range(3)]
    command = evalfleet_command("sweep", "--tasks", "lm-eval/quiz", "--output-dir", tmp_path / "sweep")
    command += ["--include-path", save_task(tmp_path, "quiz", rows, **CHOICE), "--engine", "transformers"]
    command += ["--models", *(adapter for adapter, _ in saved)]
    done = run(command, env=ray_cluster.env | {"EVALFLEET_DATA_DIR": str(tmp_path)})
    assert (done.stdout + done.stderr).count("Loading ") == 1
    asked = [(row["text"], [f" {option}" for option in row["options"]]) for row in rows]
    for adapter, merged in saved:
        [cell] = (tmp_path / "sweep" / adapter.name).iterdir()
        expected = [[logprob for logprob, *_ in answer] for answer in plain_likelihoods(merged, asked)]
        assert load_run(cell).samples.sort_by("sample_id")["loglikelihoods"].to_pylist() == expected
