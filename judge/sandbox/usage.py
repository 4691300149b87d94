"""What a program's processes use together, read from /proc. The kernel's own caps hold for each alone."""

import mmap
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_GONE = (OSError, ValueError)


class Usage:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._times: dict[str, list[float]] = {}
        """By thread, ended ones too: seconds on a core, and seconds waiting for one."""
        self.processes: list[int] = []
        self.threads = 0
        self.memory = 0

    def measure(self) -> None:
        self.processes, self.threads, self.memory = [], 0, 0
        for pid, threads in _family(self._pid):
            self.processes.append(pid)
            self.threads += len(threads)
            with suppress(*_GONE):
                self.memory += int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * mmap.PAGESIZE
            for thread in threads:
                with suppress(*_GONE):
                    times = (thread / "schedstat").read_text().split()[:2]
                    self._times[thread.name] = [int(nanoseconds) / 1e9 for nanoseconds in times]

    @property
    def running_s(self) -> float:
        return sum(running for running, _ in self._times.values())

    @property
    def waiting_s(self) -> float:
        return max((waiting for _, waiting in self._times.values()), default=0)

    def disk(self) -> int:
        """Of the fuller of a jail's two scratch folders."""
        used = 0
        for folder in ("/tmp", "/dev/shm"):
            with suppress(*_GONE, IndexError):
                inside = Path(f"/proc/{self.processes[-1]}/root{folder}")
                # A jail's outermost process, and a program with no jail, see the node's own.
                if inside.stat().st_dev != Path(folder).stat().st_dev:
                    used = max(used, shutil.disk_usage(inside).used)
        return used


def killed_for_memory() -> str | None:
    """The kernel's count of the processes that it has killed on this node for want of memory."""
    with suppress(OSError):
        return "".join(re.findall(r"oom_kill (\d+)", Path("/proc/vmstat").read_text()))
    return None


def _family(pid: int) -> Iterator[tuple[int, list[Path]]]:
    """A process and its descendants, each with its threads. psutil would read every process of the node."""
    found = [pid]
    for member in found:
        with suppress(*_GONE):
            threads = list(Path(f"/proc/{member}/task").iterdir())
            yield member, threads
            for thread in threads:
                found += map(int, (thread / "children").read_text().split())
