"""evalfleet's public Python names. Everything else, in any of its packages, is internal."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evalfleet.analysis.runs import load_run
    from evalfleet.data.files import read_rows
    from evalfleet.errors import BadInput
    from evalfleet.grading import Verdict
    from evalfleet.memory import Memory, Reward
    from evalfleet.models import Generation, Message, Model, Request, Sampling
    from evalfleet.options import Options
    from evalfleet.task import Context, Sample, Solution, Task

__version__ = "0.1.0"

__all__ = [
    "BadInput",
    "Context",
    "Generation",
    "Memory",
    "Message",
    "Model",
    "Options",
    "Request",
    "Reward",
    "Sample",
    "Sampling",
    "Solution",
    "Task",
    "Verdict",
    "load_run",
    "read_rows",
]

# Searched in this order on first use, lightest first: every worker imports this package.
_MODULES = ("errors", "models", "grading", "memory", "options", "task", "data.files", "analysis.runs")


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module in _MODULES:
            if found := getattr(import_module(f"evalfleet.{module}"), name, None):
                return found
    raise AttributeError(f"module 'evalfleet' has no attribute {name!r}")
