"""The task that docs/custom-tasks.md shows, run as the page says."""

import re
import sys
import tomllib

import pytest

from evalfleet import load_run
from tests.support.commands import evalfleet_command, run
from tests.support.model_server import ModelServer, question_in
from tests.support.ray_cluster import REPOSITORY

COUNTRIES = "country,capital,continent\nPeru,Lima,America\nKenya,Nairobi,Africa\nGhana,Accra,Africa\n"


def block(language):
    page = (REPOSITORY / "docs" / "custom-tasks.md").read_text()
    return re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1]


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
