"""The sandbox's first code: it takes a job from its standard input, caps itself, and runs the program.

It is passed as text, and imports next to nothing, because every program pays for its start.
"""

import marshal
import os
import resource
import site
import sys
from _thread import start_new_thread

_LONGEST_FAILURE = 1000


def main() -> None:
    host = os.dup(0)
    with open(0, "rb") as stream:
        job = marshal.load(stream)
    os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
    confine(job["user"], job["limits"])
    if not job["dies_with_parent"]:
        start_new_thread(die_with, (host,))
    sys.path += job["packages"]
    site.setquit()
    module = sys.modules["__main__"] = sys.modules["program"] = type(sys)("__main__")
    is_tested, pid = len(job["sources"]) > 1, os.getpid()

    def say(message: str) -> None:
        if os.getpid() == pid:  # A fork of the program comes back here too.
            os.write(host, message.encode(errors="replace"))

    say("+")
    try:
        for file, source in job["sources"].items():
            module.__name__ = "program" if is_tested and file == "<program>" else "__main__"
            exec(compile(source, file, "exec"), vars(module))
    except SystemExit:
        raise
    except BaseException as error:
        say(job["raised"] + report(error, job["sources"]))
        sys.exit(1)
    say(job["finished"])
    if is_tested:
        for output in (sys.__stdout__, sys.__stderr__):
            if output and not output.closed:
                output.flush()
        os._exit(0)  # Without waiting for threads that the program left running.


def confine(user: int | None, limits: dict[str, int]) -> None:
    if os.getsid(0) != os.getpid():
        os.setsid()
    if user:
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
    for name, wanted in limits.items():
        kind = getattr(resource, name)
        allowed = resource.getrlimit(kind)[1]
        limit = wanted if allowed == resource.RLIM_INFINITY else min(wanted, allowed)
        resource.setrlimit(kind, (limit, limit))
    os.environ.clear()
    # For numpy, which would start a thread for each of the node's cores.
    os.putenv("OMP_NUM_THREADS", "1")


def die_with(host: int) -> None:
    os.read(host, 1)
    os.killpg(0, 9)


def report(error: BaseException, sources: dict[str, str]) -> str:
    """Prints the traceback, and returns the error with the statements that led to it."""
    sys.setrecursionlimit(1000)
    import linecache
    import traceback

    for file, source in sources.items():
        lines = source.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        linecache.cache[file] = (len(source), None, [f"{line}\n" for line in lines], file)
    trace = traceback.TracebackException.from_exception(error)
    del trace.stack[0]
    print(*trace.format(), sep="", end="", file=sys.__stderr__)

    innermost = {frame.filename: frame for frame in trace.stack if frame.filename in sources}
    parts = ["".join(trace.format_exception_only())]
    if isinstance(error, SyntaxError) and error.filename in sources:
        innermost[error.filename] = traceback.FrameSummary(error.filename, error.lineno, "")
        parts = [f"{type(error).__name__}: {error.msg}"]
    for file, frame in innermost.items():
        statement = linecache.getlines(file)[(frame.lineno or 1) - 1 : frame.end_lineno or frame.lineno]
        parts.append(f"{file.strip('<>')}, line {frame.lineno}: {''.join(statement).strip()}")
    return "\n".join(part.strip()[:_LONGEST_FAILURE] for part in parts)


if __name__ == "__main__":
    main()
