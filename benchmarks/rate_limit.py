"""How much of an API's limit two runs use together.

The model and the API are simulated by loopback servers, and the API enforces a sixtieth of its limit over
any one second. The runs are real ones, started at once on one Ray cluster.
"""

import tempfile
from pathlib import Path

from tests.support.api_server import ApiServer
from tests.support.commands import start, task_command
from tests.support.model_server import ModelServer, add_up, write_sums
from tests.support.ray_cluster import RayCluster

QUESTIONS = 300
# Each is about 50 verdicts a second: a verdict asks for 2,400 tokens and uses 370.
RPM, TPM_ASKED, TPM_USED = 3000, 7_200_000, 1_100_000

CASES = {
    "requests-given": ({"rpm": RPM, "headers": False}, ["--judge-rpm", RPM]),
    "requests-learned": ({"rpm": RPM}, []),
    "tokens-asked-given": ({"tpm": TPM_ASKED, "headers": False}, ["--judge-tpm", TPM_ASKED]),
    "tokens-asked-learned": ({"tpm": TPM_ASKED}, []),
    "tokens-used-given": (
        {"tpm": TPM_USED, "counts_unused": False, "headers": False},
        ["--judge-tpm", TPM_USED],
    ),
    "tokens-used-learned": ({"tpm": TPM_USED, "counts_unused": False}, []),
    "requests-unstated": ({"rpm": RPM, "headers": False}, []),
}


def start_run(cluster, model, api, folder, flags):
    folder.mkdir()
    command = task_command(
        "gsm8k",
        *("--local-data-path", write_sums(folder / "sums.jsonl", QUESTIONS), "--num-shots", 0),
        *("--num-questions", "all", "--base-url", model.url, "--output-dir", folder / "run"),
        *("--grader", "llm", "--judge-model", "simulated", "--judge-base-url", api.url),
        *("--rubric", folder / "rubric.txt", *flags),
    )
    # Rubrics that differ keep the two runs from sharing verdicts.
    (folder / "rubric.txt").write_text(f"Run {folder.name}: the numbers have to be equal. " * 12)
    return start(command, env=cluster.env | {"EVALFLEET_CACHE_DIR": str(folder / "cache")})


def two_runs(cluster, settings, flags):
    with (
        tempfile.TemporaryDirectory() as scratch,
        ModelServer(add_up) as model,
        ApiServer(latency=0.1, **settings) as api,
    ):
        for process in [start_run(cluster, model, api, Path(scratch, name), flags) for name in "ab"]:
            output, _ = process.communicate()
            assert process.returncode == 0, output
    accepted = [call for call in api.calls if call.outcome == "ok"]
    assert len(accepted) == 2 * QUESTIONS
    seconds = accepted[-1].time - accepted[0].time
    used = len(accepted) - 1 if api.rpm else sum(call.tokens for call in accepted[:-1])
    return {
        "share of the limit used": used / seconds * 60 / (api.rpm or api.tpm),
        "share of requests refused": api.counts["refused"] / api.counts["requests"],
    }


def measure():
    with RayCluster(dashboard=False) as cluster:
        return {
            f"{case}: {figure}": value
            for case, (settings, flags) in CASES.items()
            for figure, value in two_runs(cluster, settings, flags).items()
        }
