"""Against lm-eval's own evaluation, on the public data and on tasks made to cover its other metrics."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evalfleet import load_run
from tests.support.lm_eval_runs import CHOICE, WRITING, assert_same_results, by_lm_eval, questions, save_task

PUBLIC = [
    *("mmlu", "arc_easy", "arc_challenge", "winogrande", "hellaswag", "lambada_openai", "wikitext", "ifeval"),
    *("truthfulqa_mc1", "truthfulqa_mc2", "truthfulqa_gen", "bbh_cot_fewshot", "gsm8k", "gsm8k_cot"),
]
WITHOUT_SHOTS = ("hellaswag", "wikitext")
"""Their copies have no training rows."""
SETTINGS = {
    "plain": {},
    "shots": {"num_fewshot": 2},
    "chat": {"apply_chat_template": True},
    "turns": {"num_fewshot": 2, "apply_chat_template": True, "system_instruction": "Be brief."},
    "one turn": {"num_fewshot": 2, "apply_chat_template": True, "fewshot_as_multiturn": False},
}


def check(run, folder, root, name, include_path=None, **settings):
    run(name, *(word for flag, value in settings.items() for word in (f"--{flag}", value)))
    assert_same_results(folder / "run", by_lm_eval(name, root, include_path=include_path, **settings), name)


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("arc_easy", "turns"),
        ("winogrande", "shots"),
        ("winogrande", "one turn"),
        ("hellaswag", "plain"),
        ("lambada_openai", "plain"),
        ("wikitext", "plain"),
        ("truthfulqa_mc2", "chat"),
        ("gsm8k_cot", "plain"),
        pytest.param("mmlu", "shots", marks=pytest.mark.slow),
        pytest.param("ifeval", "chat", marks=pytest.mark.slow),
    ],
)
def test_a_public_task(run, tmp_path, public_data, name, setting):
    check(run, tmp_path, public_data, name, limit=4, **SETTINGS[setting])


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "setting"),
    [
        (name, each)
        for name in PUBLIC
        for each in SETTINGS
        if name not in WITHOUT_SHOTS or each in ("plain", "chat")
    ],
)
def test_every_public_task_in_every_setting(run, tmp_path, public_data, name, setting):
    check(
        run, tmp_path, public_data, name, limit=2 if name == "truthfulqa_gen" else 0.02, **SETTINGS[setting]
    )


def metrics(*names):
    return [{"metric": name} for name in names]


SCRIPT = """
import random

def shuffled(rows):
    return rows.map(lambda row: {"options": random.sample(row["options"], 2)})

def lengths(doc, replies):
    length = len(replies[0])
    return {"longest": (length, doc["label"]), "mean": float("nan") if doc["label"] else length}

def mean(values):
    return max(length + label for length, label in values) + sum(label for _, label in values)

def overlap(references, predictions):
    return {"shared": len(set(references[0].split()) & set(predictions[0].split()))}
"""
OWN_CODE = {
    **WRITING,
    "process_results": "!utils.lengths",
    "metric_list": [
        {"metric": "longest", "aggregation": "!utils.mean", "higher_is_better": False},
        {"metric": "mean", "aggregation": "nanmean", "higher_is_better": True},
    ],
}
VOTE = [
    {"function": "regex", "regex_pattern": r"#### (\S+)"},
    {"function": "majority_vote"},
    {"function": "take_first"},
]
KINDS = {
    "classes": {
        **CHOICE,
        "metric_list": [
            *metrics("acc", "f1", "mcc", "brier_score", "acc_bytes", "acc_mutual_info"),
        ],
    },
    "weighted_f1": {
        **CHOICE,
        "metric_list": [
            {"metric": "f1", "aggregation": "!lm_eval.utils.weighted_f1_score", "higher_is_better": True}
        ],
    },
    "translation": {**WRITING, "metric_list": metrics("bleu", "chrf", "chrf++", "ter")},
    "perplexity": {**WRITING, "output_type": "loglikelihood_rolling"},
    "own_code": OWN_CODE,
    "renamed": {
        **WRITING,
        "metric_list": [{"metric": "!utils.overlap", "aggregation": "median", "higher_is_better": True}],
    },
    "votes": {
        "doc_to_text": "text",
        "doc_to_target": "18",
        "gen_prefix": "Well,",
        "repeats": 3,
        "generation_kwargs": {"do_sample": True, "temperature": 0.5, "top_p": 0.9, "until": "Q:"},
        "filter_list": [{"name": "maj@3", "filter": VOTE}],
    },
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("weighted", [None, True, False], ids=["alone", "by size", "equally"])
def test_a_metric_alone_and_in_a_group(run, own_data, kind, weighted):
    for name, count in (("small", 9), ("large", 20)):
        folder = save_task(own_data, name, questions(count), SCRIPT, **KINDS[kind])
    names = "acc f1 mcc brier_score bleu chrf chrf++ ter word_perplexity bits_per_byte exact_match"
    names += " longest mean shared"
    averages = [{"metric": name, "weight_by_size": weighted} for name in names.split()]
    save_task(own_data, "both", group="both", task=["small", "large"], aggregate_metric_list=averages)
    check(
        run,
        own_data,
        own_data,
        "large" if weighted is None else "both",
        folder,
        apply_chat_template=kind == "votes",
    )
    summary = load_run(own_data / "run").summary
    figure = summary["metrics"][summary["headline"]]
    assert figure["low"] <= figure["value"] <= figure["high"]


def test_generation_settings_and_a_seed_are_taken_as_lm_eval_takes_them(run, own_data):
    folder = save_task(own_data, "echo", questions(9), num_fewshot=2, **WRITING)
    settings = "max_gen_toks=9,temperature=0.7,do_sample=True"
    run("echo", "--gen_kwargs", settings, "--seed", 5)
    theirs = by_lm_eval("echo", own_data, None, folder, gen_kwargs=settings, fewshot_random_seed=5)
    assert_same_results(own_data / "run", theirs, "echo")


def test_choices_are_shuffled_once_from_lm_evals_seed(run, own_data):
    save_task(
        own_data,
        "mixed",
        questions(20),
        SCRIPT,
        process_docs="!utils.shuffled",
        **CHOICE | {"training_split": None},
    )
    run("mixed")
    chance = random.Random(0)
    rows = sorted(load_run(own_data / "run").samples.to_pylist(), key=lambda row: int(row["sample_id"][6:]))
    assert [row["choices"] for row in rows] == [chance.sample(["no", "yes, it is"], 2) for _ in rows]


def test_a_task_that_is_a_python_class(run, own_data):
    (folder := own_data / "hub/hazyresearch/based-fda/default").mkdir(parents=True)
    rows = [{"text": row["text"], "value": "cat"} for row in questions(6)]
    pq.write_table(pa.Table.from_pylist(rows), folder / "validation.parquet")
    check(run, own_data, own_data, "fda")
