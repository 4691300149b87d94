"""Installed outside the checkout, evalfleet has everything that it needs."""

import os
import site
import subprocess
import sys
import zipfile

import pytest

from tests.support.commands import run
from tests.support.model_server import ModelServer
from tests.support.ray_cluster import REPOSITORY

PIP = [sys.executable, "-m", "pip", "--quiet"]
PACKAGES = ("tasks", "cluster", "deployments", "judge", "evalfleet")


def built_wheel(tmp_path):
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, REPOSITORY], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    tracked = subprocess.check_output(["git", "ls-files", *PACKAGES], cwd=REPOSITORY, text=True).split()
    assert set(tracked) <= set(zipfile.ZipFile(wheel).namelist())
    return wheel


def git_url(_):
    return f"git+{REPOSITORY.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_the_sample_evaluation_runs(tmp_path, source):
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    subprocess.run(
        [*PIP, "--python", venv / "bin" / "python", "install", "--no-deps", source(tmp_path)], check=True
    )
    # The dependencies are borrowed. A path file's own path files are not read, so the checkout stays out.
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(site.getsitepackages()[0])
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    where = run([venv / "bin" / "python", "-c", "import tasks; print(tasks.__file__)"], env=env, cwd=tmp_path)
    assert where.stdout.startswith(str(venv))
    with ModelServer(lambda _: "It is 19.") as server:
        command = [venv / "bin" / "evalfleet", "run", "gsm8k", "--sample", "--base-url", server.url]
        assert "Accuracy: 0.040" in run([*command, "--output-dir", "run"], env=env, cwd=tmp_path).stdout
