"""One program's life, from outside its jail: start it, keep its output, end it at a limit."""

import marshal
import math
import os
import secrets
import selectors
import signal
import socket
import subprocess
import threading
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from evalfleet.sandbox import Execution, SandboxError
from judge.sandbox.jails import Jail, interpreter, package_folders
from judge.sandbox.limits import MIB, Limits
from judge.sandbox.usage import Usage, killed_for_memory

_WATCH_EVERY_S = 0.05
_START_S = 120
_SLOWEST_NODE = 30
"""A program that takes this many times its timeout, waiting included, was never given its time."""
_JAIL_THREADS = 32
"""The most that a jail has of its own. Apptainer has a dozen or two."""
_UNUSED_USERS = 2**30
_STARTED = b"+"


def execute(
    jail: Jail, limits: Limits, sources: dict[str, str], timeout: float, cancelled: threading.Event
) -> Execution:
    """Blocks until no process of the program is left."""
    # What the jail says at the end, in words that the program cannot guess.
    finished, raised = secrets.token_hex(16), secrets.token_hex(16)
    job = {"sources": sources, "finished": finished, "raised": raised, **_confinement(jail, limits, timeout)}
    kills_before = killed_for_memory()
    channel, their_end = socket.socketpair()
    with channel, their_end, jail.command(limits) as (command, folder):
        process = subprocess.Popen(
            [*command, *interpreter()],
            stdin=their_end.fileno(),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=folder,
            env={},
            start_new_session=True,
        )
        their_end.close()
        with process, closing(_Watch(process, channel, limits, timeout)) as watch:
            channel.settimeout(_START_S)
            with suppress(OSError):  # A jail that did not start says why on its standard error.
                channel.sendall(marshal.dumps(job))
            breach = watch.follow(cancelled)

    status = process.returncode if process.returncode >= 0 else 128 - process.returncode
    if not watch.has_started:
        raise SandboxError(f"The sandbox did not start: {watch.stderr.text().strip()[-500:] or status}")
    said = watch.said.text()
    if finished in said and (len(sources) > 1 or not breach):
        failure = None
    elif breach:
        failure = breach
    elif jail.program and process.returncode < 0:
        raise SandboxError(f"The sandbox was ended from outside, by signal {-process.returncode}.")
    elif status == 128 + signal.SIGKILL and killed_for_memory() != kills_before:
        raise SandboxError("The node ran out of memory.")
    else:
        failure = said.partition(raised)[2] or f"The program ended early, with exit status {status}."
    return Execution(
        exit_status=status,
        stdout=watch.stdout.text(),
        stderr=watch.stderr.text(),
        timed_out=watch.timed_out,
        failure=failure,
    )


def _confinement(jail: Jail, limits: Limits, timeout: float) -> dict[str, Any]:
    caps = {
        "RLIMIT_DATA": limits.memory,
        "RLIMIT_FSIZE": limits.disk,
        "RLIMIT_NOFILE": 256,
        "RLIMIT_CORE": 0,
        "RLIMIT_CPU": math.ceil(timeout) + 5,
    }
    if jail.counts_own_processes:
        caps["RLIMIT_NPROC"] = limits.processes
    elif (load := Path("/proc/loadavg")).exists():
        # Only a backstop for the moments between two looks: Ray's threads count against it too.
        caps["RLIMIT_NPROC"] = int(load.read_text().split()[3].partition("/")[2]) + 1024
    return {
        "limits": caps,
        "user": _UNUSED_USERS + threading.get_native_id() if jail.changes_user else None,
        "packages": package_folders(),
        "dies_with_parent": jail.dies_with_parent,
    }


class _Output:
    """The start and the end of a stream."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._left_out = 0
        self.kept = bytearray()

    def add(self, chunk: bytes) -> None:
        self.kept += chunk
        if (excess := len(self.kept) - 2 * self._half) > 0:
            del self.kept[self._half : self._half + excess]
            self._left_out += excess

    def text(self) -> str:
        gap = f"\n[{self._left_out:,} bytes left out]\n".encode() if self._left_out else b""
        return (self.kept[: self._half] + gap + self.kept[self._half :]).decode(errors="replace")


class _Watch:
    def __init__(
        self, process: subprocess.Popen[bytes], channel: socket.socket, limits: Limits, timeout: float
    ) -> None:
        assert process.stdout and process.stderr
        self._process, self._limits, self._timeout = process, limits, timeout
        self._usage = Usage(process.pid)
        self.stdout, self.stderr, self.said = _Output(limits.output), _Output(limits.output), _Output(8192)
        self._streams = selectors.PollSelector()
        self._streams.register(process.stdout, selectors.EVENT_READ, self.stdout)
        self._streams.register(process.stderr, selectors.EVENT_READ, self.stderr)
        self._streams.register(channel, selectors.EVENT_READ, self.said)
        self.timed_out = False

    @property
    def has_started(self) -> bool:
        return self.said.kept.startswith(_STARTED)

    def follow(self, cancelled: threading.Event) -> str | None:
        """Until the program ends, or breaches a limit: then, which one."""
        deadline = time.monotonic() + _START_S
        while not self.has_started:
            if not self._read_for(_WATCH_EVERY_S, until_started=True):
                return None
            if cancelled.is_set() or time.monotonic() > deadline:
                raise SandboxError(f"The sandbox did not start in {_START_S} s.")
        started = time.monotonic()
        self._usage.measure()
        ran, waited = self._usage.running_s, self._usage.waiting_s
        while self._read_for(_WATCH_EVERY_S):
            usage, limits, elapsed = self._usage, self._limits, time.monotonic() - started
            usage.measure()
            if max(usage.running_s - ran, elapsed - (usage.waiting_s - waited)) > self._timeout:
                self.timed_out = True
                return f"The program timed out after {self._timeout:g} s."
            if usage.memory > limits.memory:
                return f"The program used more than {limits.memory // MIB:,} MiB of memory."
            if usage.threads > limits.processes + _JAIL_THREADS:
                return f"The program started more than {limits.processes} processes and threads."
            if usage.disk() > limits.disk:
                return f"The program wrote more than {limits.disk // MIB:,} MiB of files."
            if cancelled.is_set() or elapsed > _SLOWEST_NODE * max(self._timeout, 1):
                raise SandboxError("The node is too busy to give the program its time.")
        return None

    def close(self) -> None:
        if self._process.poll() is None:
            self._usage.measure()
            for pid in self._usage.processes:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        # The pipes close when the last process has gone. With no jail, one may have escaped.
        deadline = time.monotonic() + 1
        while self._streams.get_map() and time.monotonic() < deadline:
            self._read(_WATCH_EVERY_S)

    def _read_for(self, seconds: float, until_started: bool = False) -> bool:
        """Whether the program is still running."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and not (until_started and self.has_started):
            if self._streams.get_map():
                self._read(left)
            else:
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(left)
                break
        return self._process.poll() is None

    def _read(self, patience_s: float) -> None:
        for stream, _ in self._streams.select(patience_s):
            try:
                chunk = os.read(stream.fd, 65536)
            except ConnectionResetError:
                chunk = b""
            stream.data.add(chunk)
            if not chunk:
                self._streams.unregister(stream.fileobj)
