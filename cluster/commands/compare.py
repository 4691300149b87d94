"""Pairs runs by sample, and tells whether each later one really differs from the first.

Given one conversation run, it compares that run's methods.
"""

import json
import warnings
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated

from cluster.terminal.flags import parse_flags
from cluster.terminal.summary_text import one_line, table
from evalfleet.analysis.compare import Comparison, compare
from evalfleet.analysis.figures import count_of, p_text, setting_text
from evalfleet.options import Name, Settings
from evalfleet.options.marks import Mark

_IDS_SHOWN = 5


with warnings.catch_warnings():
    # The flag's name is also that of a deprecated method of pydantic's.
    warnings.filterwarnings("ignore", 'Field name "json"')

    class CompareOptions(Settings):
        """Options"""

        runs: Annotated[list[Name], Mark.POSITIONAL]
        """Folders or s3:// addresses. The first is the baseline."""
        metric: Name | None = None
        """Default: the first run's headline metric."""
        json: bool = False  # type: ignore[assignment]
        """Print JSON, and nothing else."""


def main(argv: list[str]) -> int:
    options = parse_flags(CompareOptions, argv, "evalfleet compare", __doc__)
    comparisons = compare(options.runs, options.metric)
    if options.json:
        print(json.dumps({"comparisons": [asdict(each) for each in comparisons]}, indent=2, allow_nan=False))
    else:
        print("\n\n\n".join("\n".join(_lines(each, len(comparisons))) for each in comparisons))
    return 0


def _lines(comparison: Comparison, tests: int) -> Iterator[str]:
    test = comparison.test + (f", with Holm's correction for {tests} comparisons" if tests > 1 else "")
    yield one_line(f"{comparison.second} against {comparison.first}, on {count_of(comparison.n, 'pair')}")
    yield ""
    title = "Accuracy" if comparison.metric == "accuracy" else comparison.metric
    facts = {
        title: f"{comparison.second_value:.3f} against {comparison.first_value:.3f}",
        "Difference": f"{comparison.difference:+z.3f}",
        "95% interval": f"{comparison.low:+z.3f} to {comparison.high:+z.3f}",
        "Test": f"{p_text(comparison.p_value)} ({test})",
        "Won": _with_ids(comparison.won, comparison.won_ids),
        "Lost": _with_ids(comparison.lost, comparison.lost_ids),
    }
    if left_out := comparison.left_out():
        facts["Left out"] = left_out
    yield from table([(f"{name}:", fact) for name, fact in facts.items()], text_columns=2)
    yield ""
    if comparison.settings:
        rows = [(name, *map(setting_text, values)) for name, values in comparison.settings.items()]
        yield from table([("Settings that differ", comparison.first, comparison.second), *rows], 3)
    else:
        yield "No setting differs."
    yield ""
    yield from (one_line(f"Note: {note}") for note in comparison.notes)
    yield one_line(comparison.conclusion)


def _with_ids(count: int, ids: list[str]) -> str:
    shown = ids[:_IDS_SHOWN] + ["..."] * (len(ids) > _IDS_SHOWN)
    return f"{count:,} ({', '.join(shown)})" if ids else "0"
