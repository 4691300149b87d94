"""Runs by the names that `ls` prints."""

from cluster.run.results_location import results_dir
from evalfleet.analysis.runs import find_runs
from evalfleet.store.folder import Folder


def locate(name: str) -> str:
    """A path or an address or, where that holds no run, the same name in the results folder."""
    if "://" in name or name.startswith(("/", "~", ".")) or find_runs(name):
        return name
    in_results = results_dir().child_location(name)
    return in_results if find_runs(in_results) else name


def shortest_name(run: Folder, root: Folder, root_name: str) -> str:
    """The run's path below the root if `locate` finds it by that, or else with the root's name before it."""
    below = run.path("").removeprefix(root.path("")).rstrip("/")
    if below and Folder(locate(below)).path("") == run.path(""):
        return below
    if not below:
        return root_name
    return f"{root_name.rstrip('/')}/{below}" if root.is_local else run.location
