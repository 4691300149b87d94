"""How many of lm-eval's tasks are supported, as far as can be told with no data and no network.

`python -m benchmarks.lm_eval_catalogue [FILE]` also writes each task's outcome to FILE. A supported task is
allowed with no flag; its code imports; its metrics and filters are built; and its generation settings can be
honoured. Whether its dataset can still be downloaded is not known here.
"""

import re
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

from evalfleet import BadInput
from tasks.lm_eval.catalogue import read_index, scripts_of, select
from tasks.lm_eval.data import Downloads
from tasks.lm_eval.loading import load
from tasks.lm_eval.options import LmEvalOptions
from tasks.lm_eval.safety import check_allowed
from tasks.lm_eval.samples import sampling_for

SUPPORTED = "supported"
# Tasks that differ in these alone, and in none of their code, are loaded once.
WORDING = (
    *("task", "task_alias", "tag", "description", "dataset_name", "dataset_kwargs", "fewshot_config"),
    *("doc_to_text", "doc_to_target", "doc_to_choice", "test_split", "validation_split", "fewshot_split"),
)


class NoDocuments(dict):
    """A task asks for its first document once all else is built."""

    def __missing__(self, name):
        raise BadInput(SUPPORTED)


def outcome_of(name, options, empty_folder, known):
    selection = select(name, None)
    config = selection.configs()[name]
    kind = repr([sorted(scripts_of(config)), [each for each in config.items() if each[0] not in WORDING]])
    try:
        check_allowed(name, config, options)
        if settings := config.get("generation_kwargs"):
            sampling_for(settings, options)
    except BadInput as error:
        return without_name(error, name)
    try:
        if kind not in known:
            load(selection, options, Downloads(name, empty_folder), NoDocuments())
    except BadInput as error:
        # A task written as a Python class goes straight for its data.
        known[kind] = SUPPORTED if str(error).startswith("EVALFLEET_DATA_DIR") else without_name(error, name)
    return known.setdefault(kind, SUPPORTED)


def without_name(error, name):
    return re.sub(rf"lm-eval/{re.escape(name)} | {re.escape(name)}(?=:)", "", str(error))


def main():
    options, known = LmEvalOptions(), {}
    tasks = {name: entry for name, entry in read_index(None).items() if entry.kind not in ("group", "tag")}
    with (
        tempfile.TemporaryDirectory() as empty,
        mock.patch("socket.getaddrinfo", side_effect=OSError("no network")),
    ):
        outcomes = {name: outcome_of(name, options, Path(empty), known) for name in tasks}
    for outcome, count in Counter(outcomes.values()).most_common():
        families = Counter(
            tasks[name].file.partition("/")[0] for name, each in outcomes.items() if each == outcome
        )
        print(f"{count:6,}  {outcome}\n        in {', '.join(dict(families.most_common(8)))}")
    print(f"{len(tasks):6,}  tasks")
    for file in sys.argv[1:]:
        Path(file).write_text("".join(f"{name}\t{outcome}\n" for name, outcome in outcomes.items()))


if __name__ == "__main__":
    main()
