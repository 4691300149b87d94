"""Whatever is saved is read back, and whatever the bytes, the only failure is BadInput."""

import json
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from evalfleet import BadInput, read_rows
from evalfleet.data.files import Row
from tests.support.saved_files import FORMATS, TEXT_FORMATS, as_text, delimited, save

quick = settings(
    max_examples=25, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
AWKWARD = st.sampled_from([*",;\t|\"' \n\\{}[]", "007", "1/2", "1e3", "NA", "null", "é", "sep=;", "\u2028"])
PLAIN = st.characters(exclude_categories=["Cc", "Cs", "Cn"])
# To a spreadsheet, a leading = makes a formula and a leading # may make an error.
TEXTS = (
    st.lists(AWKWARD | PLAIN, min_size=1, max_size=12)
    .map("".join)
    .filter(lambda text: text.strip() and text[0] not in "=#")
)
TABLES = st.lists(st.fixed_dictionaries({"question": TEXTS, "answer": TEXTS}), min_size=1, max_size=6)


def read(path):
    rows = read_rows(path, ["question", "answer"])
    return [{name: row.text(name) for name in ("question", "answer")} for row in rows]


@pytest.mark.parametrize("suffix", FORMATS)
@quick
@given(rows=TABLES)
def test_any_table_is_read_back(tmp_path, suffix, rows):
    assert read(save(tmp_path / f"f.{suffix}", rows)) == rows


@quick
@given(
    rows=TABLES,
    delimiter=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from(["", "Quiz\n", "\nA, b; c\n\n"]),
)
def test_ways_of_saving_combine(tmp_path, rows, delimiter, encoding, ending, title):
    text = title + delimited(
        [["Question", "ANSWER "], [], *([row["question"], row["answer"]] for row in rows)], delimiter
    )
    (path := tmp_path / "f.csv").write_bytes(text.replace("\n", ending).encode(encoding))
    assert read(path) == rows


@quick
@given(
    typed=st.builds(
        "{}{}{}".format,
        st.integers(),
        st.sampled_from(["", ".0", ".50", "." + "3" * 25]),
        st.sampled_from(["", "e3", "E-07"]),
    )
)
def test_any_json_number_stays_as_typed(tmp_path, typed):
    (path := tmp_path / "f.jsonl").write_text(f'{{"question": "q", "answer": {typed}}}')
    assert read(path) == [{"question": "q", "answer": typed}]


@quick
@given(items=st.lists(TEXTS, min_size=1, max_size=5), spell=st.sampled_from([json.dumps, repr]))
def test_any_list_is_read_back_from_a_cell(items, spell):
    assert Row({"a": spell(items)}, "here").items_of("a") == items


@pytest.mark.parametrize("suffix", ["json", "jsonl"])
@quick
@given(rows=TABLES, cut=st.integers(0, 500))
def test_a_json_file_cut_short_never_gives_a_wrong_row(tmp_path, suffix, rows, cut):
    (path := tmp_path / f"f.{suffix}").write_bytes(as_text(rows, suffix).encode()[:cut])
    with suppress(BadInput):
        found = read(path)
        assert found == (rows if suffix == "json" else rows[: len(found)])


@pytest.mark.parametrize("suffix", FORMATS)
@quick
@given(
    rows=TABLES,
    damage=st.lists(st.tuples(st.integers(0, 9999), st.binary(max_size=4)), min_size=1, max_size=4),
)
def test_damage_is_never_a_traceback(tmp_path, suffix, rows, damage):
    path = save(tmp_path / f"f.{suffix}", rows)
    content = bytearray(path.read_bytes())
    for at, replacement in damage:
        content[at % len(content) : at % len(content) + 1] = replacement
    path.write_bytes(content)
    with suppress(BadInput):
        assert json.dumps([row.original for row in read_rows(path)], ensure_ascii=False).encode()
        assert read(path)


@pytest.mark.parametrize("suffix", TEXT_FORMATS)
@quick
@given(content=st.binary(max_size=60) | TEXTS.map(str.encode))
def test_any_bytes_give_rows_or_a_message(tmp_path, suffix, content):
    (path := tmp_path / f"f.{suffix}").write_bytes(content)
    with suppress(BadInput):
        assert all(isinstance(row.original, dict) for row in read_rows(path))
