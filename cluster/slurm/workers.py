"""Ray on the job's other nodes: one `srun` step, each task of which runs this module.

A task says on its standard output that it has joined, and leaves when its standard input ends, after
a word there if the job failed. A signal to `srun` would kill the tasks before they could clean up.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from cluster.runtime.processes import POLL_EVERY_S, end_tree
from cluster.slurm.allocation import own_ip_towards
from cluster.slurm.ray_node import JobFailed, ray_node
from cluster.terminal.console import say
from evalfleet.errors import Halt

_JOINED = "evalfleet: joined"
_LEAVE_WITHIN_S = 8


@contextmanager
def ray_workers(
    env: Mapping[str, str], nodes: Sequence[str], head: str, is_cancelled: Callable[[], bool]
) -> Iterator[None]:
    command = [
        *("srun", f"--nodelist={','.join(nodes)}", f"--nodes={len(nodes)}", f"--ntasks={len(nodes)}"),
        *("--whole", "--overlap", "--export=ALL", "--mpi=none", "--kill-on-bad-exit=1"),
        *(sys.executable, "-m", __name__, head),
    ]
    step = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    joined: list[bytes] = []
    threading.Thread(target=_listen, args=(step, joined), daemon=True).start()
    last_word = b""
    try:
        while len(joined) < len(nodes):
            if is_cancelled():
                raise Halt("Stopped while Ray was starting.")
            if step.poll() is not None:
                raise Halt(f"Ray started on only {len(joined)} of the {len(nodes)} other nodes. See above.")
            time.sleep(POLL_EVERY_S)
        yield
    except Exception:
        last_word = b"" if is_cancelled() else b"failed\n"
        raise
    finally:
        assert step.stdin
        with suppress(BrokenPipeError), step.stdin:
            step.stdin.write(last_word)
        with suppress(subprocess.TimeoutExpired):
            step.wait(_LEAVE_WITHIN_S)
        end_tree(step, 1)


def _listen(step: subprocess.Popen[bytes], joined: list[bytes]) -> None:
    for line in step.stdout or ():
        if _JOINED.encode() in line:
            joined.append(line)


def _serve(head: str) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    ip = own_ip_towards(head.rpartition(":")[0])
    with suppress(KeyboardInterrupt, JobFailed), ray_node(os.environ, ip, head, is_cancelled=lambda: False):
        print(_JOINED, flush=True)
        if sys.stdin.read():
            raise JobFailed


if __name__ == "__main__":
    try:
        _serve(sys.argv[1])
    except Halt as error:
        say(f"error: {error}")
        sys.exit(1)
