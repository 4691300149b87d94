import pickle
import sys

import pytest

from evalfleet import BadInput, read_rows
from evalfleet.data.files import Row
from tests.support.commands import run
from tests.support.saved_files import save


def test_a_row_is_a_read_only_mapping_with_forgiving_keys():
    row = Row({"Right Answer": "7", "Note": " "}, "f.csv, line 2")
    assert row["right_answer"] == row.get("RIGHT-ANSWER") == "7"
    assert dict(row) == {"Right Answer": "7", "Note": " "}
    assert ("note" in row, "other" in row, row.get("other")) == (True, False, None)
    assert [row.filled(name) for name in ("right_answer", "note", "other")] == [True, False, False]
    with pytest.raises(TypeError):
        row["note"] = "x"


def test_allow_empty_still_refuses_null_and_missing():
    row = Row({"empty": "", "null": None}, "f.jsonl, line 2")
    assert row.text("empty", allow_empty=True) == ""
    for name in ("null", "missing"):
        with pytest.raises(BadInput, match=f"f.jsonl, line 2: .*'{name}'"):
            row.text(name, allow_empty=True)


@pytest.mark.parametrize("suffix", ["jsonl", "json", "parquet"])
def test_nested_values_stay_nested(tmp_path, suffix):
    cells = {"name": "x", "parts": [{"size": 1.5, "tags": ["a"]}]}
    [row] = read_rows(save(tmp_path / f"f.{suffix}", [cells]), ["name"])
    assert row.items_of("parts") == row["parts"] == cells["parts"]
    assert row.original == cells


def test_a_row_survives_the_trip_to_a_worker(tmp_path):
    (path := tmp_path / "f.jsonl").write_text('{"a": 1.50}')
    assert pickle.loads(pickle.dumps(next(read_rows(path)))).text("a") == "1.50"


@pytest.mark.parametrize(
    ("cell", "items"),
    [
        ('["a, b", "007"]', ["a, b", "007"]),
        ("[1, 2]", [1, 2]),
        ("""['a', "it's", '\\\\frac']""", ["a", "it's", "\\frac"]),
        ("['a' 'b'\n 'c']", ["a", "b", "c"]),
        ("first, really\n\nsecond\n", ["first, really", "second"]),
        ("[0, 1]\n[1, 2)", ["[0, 1]", "[1, 2)"]),
        ("one; item", ["one; item"]),
        ("", []),
        (7, [7]),
    ],
)
def test_a_list_in_a_cell(cell, items):
    assert Row({"a": cell}, "here").items_of("a") == items


@pytest.mark.parametrize(
    "cell", ['["a", "b"', r"['\sqrt{2}', 'b']", "['a', open('f')]", "[" * 100_000, {"k": 1}], ids=range(5)
)
def test_a_broken_list_is_refused(cell):
    with pytest.raises(BadInput, match="here: 'a'"):
        Row({"a": cell}, "here").items_of("a")


def test_json_lines_stream_and_import_nothing_heavy(tmp_path):
    path = save(tmp_path / "f.jsonl", [{"a": "x" * 10_000}] * 2000)
    script = f"""
import sys, tracemalloc
from evalfleet.data.files import read_rows
tracemalloc.start()
assert sum(1 for _ in read_rows({str(path)!r}, ["a"])) == 2000
assert tracemalloc.get_traced_memory()[1] < 5_000_000
assert not {{"pyarrow", "openpyxl", "numpy", "pydantic", "datasets"}} & set(sys.modules)
"""
    run([sys.executable, "-c", script])
