"""Whatever a release offered stays. `python -m tests.test_public_surface` records what has been added."""

import contextlib
import inspect
import io
import json
import re
import tempfile
from pathlib import Path

import evalfleet
from cluster.cli import COMMANDS, dispatch
from cluster.runtime.loading import registered_tasks
from tests.support.scripted_jobs import ScriptedApi

PINNED = Path(__file__).with_name("public_surface.json")
# Members of public classes that our packages share among themselves. No page of the docs offers them.
INTERNAL = {"Generation": {"served"}, "Metric": {"computed", "source"}, "Sampling": {"settings"}}


def flags_of(*command):
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        dispatch([*command, "--help"])
    declarations = re.findall(r"^  (-.*?)(?:  |$)", printed.getvalue(), re.MULTILINE)
    flags = {flag for line in declarations for flag in re.findall(r"(?<![\w-])--?[\w-]+", line)}
    choices = {
        f"{match[1]}={choice}"
        for line in declarations
        if (match := re.match(r"(--[\w-]+) (\S+\|\S+)", line))
        for choice in match[2].split("|")
    }
    return (flags | choices) - {"-h", "--help"}


def members_of(value):
    if inspect.isfunction(value):
        return set(inspect.signature(value).parameters)
    ours = [vars(base) for base in getattr(value, "__mro__", ()) if base.__module__.startswith("evalfleet")]
    members = {name for names in ours for name in names.get("__annotations__", {})}
    if value is not evalfleet.Options:
        methods = {
            name: each
            for names in ours
            for name, each in names.items()
            if callable(each) or isinstance(each, property)
        }
        members |= set(methods)
    return {name for name in members if not name.startswith("_")}


def routes():
    with tempfile.TemporaryDirectory() as folder:
        paths = ScriptedApi(Path(folder)).http.get("/openapi.json").json()["paths"]
    found = set()
    for path, operations in paths.items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            found |= {route, *(f"{route} {each['name']}" for each in operation.get("parameters", []))}
    return found


def surface():
    parts = {
        **{f"evalfleet {name}": flags_of(name) for name in COMMANDS},
        **{f"python -m tasks.{name.replace('-', '_')}": flags_of("run", name) for name in registered_tasks()},
        **{
            f"evalfleet.{name}": members_of(getattr(evalfleet, name)) - INTERNAL.get(name, set())
            for name in evalfleet.__all__
        },
        "HTTP": routes(),
    }
    return {name: sorted(members) for name, members in parts.items()}


def lacking(wanted, found):
    missing = {name: sorted({*members} - {*found.get(name, ())}) for name, members in wanted.items()}
    return {name: members for name, members in missing.items() if members or name not in found}


def test_nothing_is_removed_and_nothing_is_added_by_accident():
    pinned, offered = json.loads(PINNED.read_text()), surface()
    assert lacking(pinned, offered) == {}, "A released name is gone. Programs that use it must keep working."
    assert lacking(offered, pinned) == {}, "If this is meant to be public for good, record it."


if __name__ == "__main__":
    lines = [f"  {json.dumps(name)}: {json.dumps(members)}" for name, members in surface().items()]
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
