"""How scores become a figure with an interval. A task's declarations are stored with its run, as data."""

from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True)
class Metric:
    """The mean of the score of this name, unless it says otherwise. A plain mean needs no declaration."""

    name: str
    _: KW_ONLY
    of: str | None = None
    """The score or column that it is made of, if that has another name."""
    per: str | None = None
    """Makes it a ratio of sums: that of `of`, over that of this score or column."""
    exponential: bool = False
    """Gives e to the power of the mean or ratio, as perplexity does."""
    higher_is_better: bool = True
    headline: bool = False
    """The run's one figure, in lists and comparisons. Default: accuracy, or else the first score."""
