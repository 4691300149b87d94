"""The tasks that docs/custom-tasks.md shows, run as the page says."""

import json
import re
import sys
import tomllib

import pytest
from aiohttp import web

from evalfleet import load_run
from tests.support.commands import evalfleet_command, run
from tests.support.model_server import ModelServer, question_in
from tests.support.ray_cluster import REPOSITORY

COUNTRIES = "country,capital,continent\nPeru,Lima,America\nKenya,Nairobi,Africa\nGhana,Accra,Africa\n"


def block(language, index=0):
    page = (REPOSITORY / "docs" / "custom-tasks.md").read_text()
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)[index]


def install(folder):
    """What pip leaves in site-packages for the page's module and entry point."""
    (metadata := folder / "capitals-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: capitals\nVersion: 1.0\n")
    [(group, points)] = tomllib.loads(block("toml"))["project"]["entry-points"].items()
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in points.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))


def name_a_capital(body):
    assert question_in(body).endswith("in French.")
    return "Lima" if "Peru" in question_in(body) else "Accra"


@pytest.fixture
def flags(tmp_path):
    (tmp_path / "capitals.py").write_text(block("python"))
    (data := tmp_path / "countries.csv").write_text(COUNTRIES)
    with ModelServer(name_a_capital) as server:
        yield [
            "--local-data-path",
            data,
            "--language=French",
            "--base-url",
            server.url,
            "--output-dir",
            tmp_path / "run",
        ]


def scores(folder):
    summary, _ = load_run(folder / "run")
    return {name: score["value"] for name, score in summary["breakdowns"]["continent"].items()}


@pytest.mark.slow
def test_the_example_runs_from_its_folder_on_a_cluster(ray_cluster, flags, tmp_path):
    run(evalfleet_command("run", "capitals:Capitals", *flags), env=ray_cluster.env, cwd=tmp_path)
    assert scores(tmp_path) == {"America": 1, "Africa": 0.5}


def test_the_example_runs_by_name_once_installed(evalfleet, flags, tmp_path, monkeypatch):
    install(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    evalfleet("run", "capitals", *flags)
    del sys.modules["capitals"]
    assert scores(tmp_path) == {"America": 1, "Africa": 0.5}


def test_the_token_f1_task_runs_resumes_regrades_compares_and_reports(evalfleet, tmp_path, monkeypatch):
    def run(model, source=None, expect=0):
        (tmp_path / "overlap.py").write_text(source or block("python", 1))
        sys.modules.pop("overlap", None)
        server.requests.clear()
        flags = ["--local-data-path", "data.jsonl", "--base-url", server.url, "--model-path", model]
        evalfleet("run", "overlap:Overlap", *flags, "--output-dir", model, expect=expect)
        return load_run(model).summary["metrics"]["f1"], len(server.requests)

    assert len(block("python", 1).splitlines()) <= 30
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    rows = (
        {"question": str(index), "answers": ["no", "red fox" if index % 2 else "red"]} for index in range(20)
    )
    (tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with ModelServer(
        lambda body: web.Response(status=400) if question_in(body) == "3" else "Red fox"
    ) as server:
        run("good", expect=3)
        server.answer = lambda body: "Red fox" if body["model"] == "good" else "a b c red"
        f1, asked = run("good")
        assert (f1["value"], asked) == (pytest.approx(5 / 6), 1)
        assert f1["low"] < f1["value"] < f1["high"]
        assert run("wordy")[0]["value"] == pytest.approx((2 / 5 + 1 / 3) / 2)

        for metric, difference in {"f1": 11 / 30 - 5 / 6, "words": 2}.items():
            printed = evalfleet("compare", "good", "wordy", "--metric", metric, "--json").out
            [comparison] = json.loads(printed)["comparisons"]
            assert (comparison["difference"], comparison["lost"]) == (pytest.approx(difference), 20)
        evalfleet("report", "good", "wordy", "-o", "report.html")
        assert re.search(r"0\.833|83\.3", (tmp_path / "report.html").read_text())

        f1, asked = run("good", block("python", 1).replace("answer.lower()", "answer"))
        assert (f1["value"], asked) == (0.25, 0)
    del sys.modules["overlap"]
