"""A sample, a filter and a search can be shared, reloaded and gone Back to."""

import json

import pytest

from evalfleet.analysis.report import render_report
from tests.support.browser import listed
from tests.support.stored_runs import answer, session, store_run


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    def stored(model, right):
        rows = [answer(at, at in right, level=at % 2) for at in range(120)]
        folder = tmp_path_factory.mktemp(model)
        return store_run(folder, rows, model=model, breakdowns=["level"], columns={"level": int})

    return render_report([stored("base", range(60)), stored("tuned", range(43, 90))])


def state(page):
    return {
        "search": page.input_value("#search"),
        "level": page.get_by_label("level").input_value(),
        "filter": page.get_attribute("[aria-pressed=true]", "data-name"),
        "count": page.inner_text("#count"),
        "sample": page.inner_text("#sample h3").split()[1],
    }


def test_each_step_can_be_reloaded_shared_and_undone(visit, two_runs):
    page = visit(two_runs)
    steps = [
        lambda: page.locator("#search").press_sequentially("1 + 1"),
        lambda: page.click("[data-name=lost]"),
        lambda: page.get_by_label("level").select_option("1"),
        lambda: page.locator("#list button").nth(2).click(),
    ]
    states = [state(page)]
    for step in steps:
        step()
        states.append(state(page))
    last = {"search": "1 + 1", "level": "1", "filter": "lost", "count": "1 to 5 of 5", "sample": "21"}
    assert states[-1] == last
    page.reload()
    assert state(page) == last
    address = page.url
    for earlier in states[-2::-1]:
        page.go_back()
        assert state(page) == earlier
    page.goto("about:blank")
    page.goto(address)
    assert state(page) == last
    assert 0 < page.locator("#sample").bounding_box()["y"] < page.viewport_size["height"]
    page.click("nav >> text=Details")
    page.reload()
    assert state(page) == last


def test_a_count_leads_to_that_many_samples_whatever_was_chosen_before(visit, two_runs):
    page = visit(two_runs)
    page.fill("#search", "What is 4")
    page.get_by_label("level").select_option("0")
    page.click("text=43 lost")
    assert (page.input_value("#search"), len(listed(page))) == ("", 43)


def test_a_sample_is_found_by_its_id(visit, two_runs):
    page = visit(two_runs, "#samples?sample=117")
    assert (state(page)["sample"], state(page)["count"]) == ("117", "101 to 120 of 120")
    page.fill("#search", "11")
    assert listed(page)[:2] == ["11", "10"]
    visit(two_runs, "#samples?sample=none&first=9&second=length&filter=x")
    page.wait_for_selector("text=No sample has the id none.")


def test_repeats_have_an_address_each(visit, tmp_path):
    rows = [answer(0, True, sample_id="a&b #1", repeat=repeat) for repeat in range(3)]
    page = visit(render_report([store_run(tmp_path, rows, repeats=3)]))
    page.locator("#list button").last.click()
    page.reload()
    assert page.inner_text("#sample h3 >> nth=0") == "Sample a&b #1, repeat 2"


def test_search_covers_all_that_a_sample_shows(visit, tmp_path):
    hidden = {"reasoning": "a hunch", "draft_answer": "a sketch", "enforce_preferences": False}
    changes = [
        {"choices": [*"abcdefghijklmnopqrstuvwxyz", "an otter"]},
        {"thinking": "a musing"},
        {"user_turns": [hidden]},
        {"memory": json.dumps({"notes": "earlier " * 1000 + "likes café"})},
    ]
    rows = [
        session(method, 0, at, True, turns=40, **change)
        for method in ("a", "b", "rag")
        for at, change in enumerate(changes)
    ]
    page = visit(render_report([store_run(tmp_path, rows)]))
    for words, at in {"otter": 0, "musing": 1, "hunch": 2, "sketch": 2, "café": 3}.items():
        page.fill("#search", words)
        assert listed(page) == [f"sums, profile 0, session {at + 1}"]
        assert page.locator("mark").first.is_visible()
    # As `compare` prints it.
    page.fill("#search", "sums/rag/0/0")
    assert listed(page) == ["sums, profile 0, session 1"] and "AA. an otter" in page.inner_text("#sample")
    assert page.locator(".answers .key").all_inner_texts() == ["a", "rag"]
