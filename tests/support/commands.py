"""Running evalfleet as a user does, in a process of its own."""

import subprocess
import sys

from tests.support.ray_cluster import REPOSITORY


def task_command(name, *flags):
    return [sys.executable, "-m", f"tasks.{name}", *map(str, flags)]


def evalfleet_command(*arguments):
    return [sys.executable, "-c", "from cluster.cli import main; main()", *map(str, arguments)]


def run(command, *, env=None, cwd=REPOSITORY, expect=0, timeout=240):
    done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=timeout)
    output = done.stdout + done.stderr
    assert done.returncode == expect, output
    assert "Traceback" not in output, output
    return done


def start(command, *, env=None, cwd=REPOSITORY):
    return subprocess.Popen(
        command, env=env, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
