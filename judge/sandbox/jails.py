"""The command lines that wall an interpreter off: bubblewrap's and Apptainer's."""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from judge.sandbox.limits import Limits

_PYTHON = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
"""Not a virtual environment's copy, which cannot start without that environment's settings."""
_SYSTEM = ("/usr/bin", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/bin", "/lib", "/lib64")
_SYSTEM_DATA = ("/etc/alternatives", "/etc/ld.so.cache", "/usr/share/zoneinfo")


@dataclass(frozen=True)
class Jail:
    """On its own, no jail at all: a scratch folder, and the user's rights."""

    program: str = ""
    changes_user: bool = False
    """Root is exempt from the kernel's cap on processes, so its programs run as a user of their own."""

    dies_with_parent = False

    @property
    def counts_own_processes(self) -> bool:
        """Otherwise the kernel's cap counts all of the user's processes on the node."""
        return False

    @contextmanager
    def command(self, limits: Limits) -> Iterator[tuple[list[str], str]]:
        """What goes before the interpreter's command line, and the folder to start it in."""
        with tempfile.TemporaryDirectory(prefix="evalfleet-", ignore_cleanup_errors=True) as folder:
            yield [], folder


class Bubblewrap(Jail):
    dies_with_parent = True

    @property
    def counts_own_processes(self) -> bool:
        kernel = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
        return self.changes_user or kernel >= (5, 14)

    @contextmanager
    def command(self, limits: Limits) -> Iterator[tuple[list[str], str]]:
        line = [self.program, "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
        line += ["--unshare-net", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--hostname", "sandbox"]
        if self.changes_user:
            line += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", "--cap-add", "CAP_KILL"]
        else:
            line += ["--unshare-user", *self._if_known("--disable-userns")]
        line += ["--proc", "/proc", "--dev", "/dev"]
        for folder in ("/tmp", "/dev/shm"):
            line += [*self._if_known("--perms", "1777"), *self._if_known("--size", str(limits.disk))]
            line += ["--tmpfs", folder]
        for path in visible_paths():
            line += ["--dir", str(path.parent), "--ro-bind", str(path), str(path)]
        yield [*line, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/tmp"], "/"

    def _if_known(self, flag: str, *values: str) -> list[str]:
        """Long-term distributions ship a bubblewrap that is older than some flags."""
        return [flag, *values] if flag in _help(self.program) else []


class Apptainer(Jail):
    @contextmanager
    def command(self, limits: Limits) -> Iterator[tuple[list[str], str]]:
        # The image is an empty folder, so there is nothing to download or build.
        with tempfile.TemporaryDirectory(prefix="evalfleet-") as image:
            line = [self.program, "--silent", "exec", "--containall", "--net", "--network", "none"]
            line += ["--no-privs", "--no-mount", "home,cwd,hostfs,bind-paths,sys", "--pwd", "/tmp"]
            for folder in ("dev", "proc", "tmp", "var/tmp"):
                Path(image, folder).mkdir(parents=True)
            for path in visible_paths():
                mount_point = Path(image + str(path))
                mount_point.parent.mkdir(parents=True, exist_ok=True)
                (mount_point.mkdir if path.is_dir() else mount_point.touch)()
                line += ["--bind", f"{path}:{path}:ro"]
            yield [*line, image], "/"


def installed_jails() -> Iterator[Jail]:
    """The best first. Only trying one tells whether this node allows it."""
    if bwrap := _find("bwrap"):
        if os.getuid() == 0:
            yield Bubblewrap(bwrap, changes_user=True)
        yield Bubblewrap(bwrap)
    if apptainer := _find("apptainer"):
        yield Apptainer(apptainer)


@cache
def interpreter() -> list[str]:
    """With a fixed order of sets, so that a verdict can be repeated."""
    settings = ["PYTHONHASHSEED=0", f"LD_LIBRARY_PATH={os.pathsep.join(_library_folders())}"]
    start = Path(__file__).with_name("inside.py").read_text()
    python = [str(_PYTHON), "-SPBu", "-Xutf8", "-c", start]
    return ["/usr/bin/env", "-i", *settings, *python]


def package_folders() -> list[str]:
    """Not the rest of `sys.path`, which holds the user's own projects."""
    return [folder for folder in sys.path if Path(folder).name in ("site-packages", "dist-packages")]


@cache
def visible_paths() -> list[Path]:
    """Programs and libraries only: all of /usr or of an environment may hold a project or a password."""
    homes = (_PYTHON.parents[1], Path(sys.base_prefix))
    python = [_PYTHON, *(home / name for home in homes for name in ("lib", "lib64"))]
    wanted = {*map(Path, (*_SYSTEM, *_SYSTEM_DATA, *_library_folders(), *package_folders())), *python}
    return sorted(path for path in wanted if os.path.exists(path) and wanted.isdisjoint(path.parents))  # noqa: PTH110


def _library_folders() -> list[str]:
    """A cluster's `module load python` finds its libraries this way."""
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    return [folder for folder in folders if re.fullmatch(r"/.*/lib(64)?/?", folder)]


def _find(program: str) -> str | None:
    """Also beside the interpreter, since a worker's conda environment is often not activated."""
    return shutil.which(program) or shutil.which(program, path=Path(sys.executable).parent)


@cache
def _help(program: str) -> list[str]:
    return subprocess.run([program, "--help"], capture_output=True, text=True, check=False).stdout.split()
