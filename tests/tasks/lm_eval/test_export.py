import json

import pytest
from lm_eval.loggers import EvaluationTracker

from tests.support.lm_eval_runs import WRITING, by_lm_eval, questions, save_task


def files_in(folder):
    (results,) = folder.glob("*/results_*.json")
    samples = {
        file.name.rpartition("_")[0]: [json.loads(line) for line in file.read_text().splitlines()]
        for file in folder.glob("*/samples_*.jsonl")
    }
    return json.loads(results.read_text()), samples


@pytest.mark.parametrize("name", ["mmlu_other", "gsm8k_cot", "wikitext"])
def test_the_files_are_those_that_lm_eval_writes(evalfleet, run, public_data, tmp_path, name):
    run(name, "--limit", 3)
    evalfleet("export", tmp_path / "run", "--to", "lm-eval", "-o", tmp_path / "ours")
    theirs = by_lm_eval(name, public_data, limit=3, bootstrap_iters=1000)
    tracker, logged = EvaluationTracker(output_path=str(tmp_path / "theirs")), theirs.pop("samples")
    tracker.save_results_aggregated(theirs, logged)
    for subtask, samples in logged.items():
        tracker.save_results_samples(subtask, samples)
    (results, samples), (expected, expected_samples) = (
        files_in(tmp_path / "ours"),
        files_in(tmp_path / "theirs"),
    )
    assert samples == expected_samples
    for key in (
        "results",
        "groups",
        "group_subtasks",
        "versions",
        "n-shot",
        "n-samples",
        "higher_is_better",
        "task_hashes",
    ):
        assert results.get(key) == expected.get(key), key
    assert results["configs"].keys() == expected["configs"].keys()
    assert results["model_name"] == "scripted"


def test_an_unfinished_run_and_an_unwritable_folder_are_refused(evalfleet, run, model, own_data):
    save_task(own_data, "echo", questions(2), **WRITING)
    reply, model.reply = model.reply, None
    run("echo", expect=3)
    export = ("export", own_data / "run", "--to", "lm-eval", "-o", own_data / "file")
    assert "Finish the run first" in evalfleet(*export, expect=2).err
    model.reply = reply
    run("echo")
    (own_data / "file").touch()
    assert "Cannot write" in evalfleet(*export, expect=2).err
