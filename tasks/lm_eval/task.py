"""The family `lm-eval/NAME`. This module imports without lm-eval, which is optional and slow to import."""

from collections.abc import Iterator
from functools import lru_cache
from importlib.util import find_spec
from typing import Any, NoReturn

from evalfleet import BadInput, Task
from tasks.lm_eval.options import LmEvalOptions


class LmEval(Task[LmEvalOptions]):
    """Any task, group or tag of lm-evaluation-harness, as lm-eval/NAME, with its prompts and metrics.

    `python -m tasks.lm_eval` takes them as `--tasks NAME,NAME`.
    """

    name = "lm-eval"
    options_class = LmEvalOptions

    def __init__(self, options: LmEvalOptions) -> None:
        self.load()

    def load(self) -> NoReturn:
        raise BadInput(
            "Name one of lm-eval's tasks, as in `evalfleet run lm-eval/mmlu` or "
            "`python -m tasks.lm_eval --tasks mmlu`. `evalfleet tasks WORD` searches them."
        )

    @classmethod
    def _member(cls, name: str) -> type[Task[Any]]:
        return member(name)

    @staticmethod
    def _listing(include_path: str | None) -> Iterator[tuple[str, str, list[str]]]:
        """Each member's name, kind and metrics."""
        _check_installed()
        from tasks.lm_eval.catalogue import read_index

        for name, entry in read_index(include_path).items():
            yield f"lm-eval/{name}", entry.kind, entry.metrics


@lru_cache(1024)
def member(name: str) -> type[Task[Any]]:
    _check_installed()
    from tasks.lm_eval.suite import Suite

    return type(
        "Suite", (Suite,), {"name": f"lm-eval/{name}", "__doc__": LmEval.__doc__, "__module__": __name__}
    )


def blank_member(name: str) -> object:
    """For unpickling, since a member's class is in no module."""
    return object.__new__(member(name))


def _check_installed() -> None:
    if not find_spec("lm_eval"):
        raise BadInput("lm-eval's tasks need it, on every node: pip install 'evalfleet[lm-eval]'")
