"""The task that docs/custom-tasks.md shows, run as the page says."""

import re
import tomllib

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


def test_the_example_runs_from_its_folder_and_by_name(ray_cluster, tmp_path):
    (package := tmp_path / "package").mkdir()
    (package / "capitals.py").write_text(block("python"))
    (tmp_path / "countries.csv").write_text(COUNTRIES)
    with ModelServer(name_a_capital) as server:
        flags = [
            "--local-data-path",
            tmp_path / "countries.csv",
            "--language=French",
            "--base-url",
            server.url,
        ]
        by_module = evalfleet_command("run", "capitals:Capitals", *flags, "--output-dir", tmp_path / "module")
        run(by_module, env=ray_cluster.env, cwd=package)

        install(package)
        env = ray_cluster.env | {"PYTHONPATH": f"{REPOSITORY}:{package}"}
        run(
            evalfleet_command("run", "capitals", *flags, "--output-dir", tmp_path / "name"),
            env=env,
            cwd=tmp_path,
        )
    for folder in ("module", "name"):
        summary, _ = load_run(tmp_path / folder)
        scores = {name: score["value"] for name, score in summary["breakdowns"]["continent"].items()}
        assert scores == {"America": 1, "Africa": 0.5}
