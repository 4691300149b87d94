import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalfleet.calls.ledger import Ledger
from evalfleet.errors import Halt


async def test_a_call_waits_for_room_that_calls_in_flight_may_give_back():
    ledger = Ledger(1.0)
    await ledger.reserve(0.8)
    second = asyncio.create_task(ledger.reserve(0.5))
    await asyncio.sleep(0)
    assert not second.done()
    ledger.settle(0.8, 0.1)
    await second
    assert ledger.committed == pytest.approx(0.6)


async def test_a_kill_could_cost_at_most_a_fifth_of_the_budget():
    ledger = Ledger(100.0)
    calls = [asyncio.create_task(ledger.reserve(1.0)) for _ in range(50)]
    await asyncio.sleep(0)
    assert ledger.committed == 20
    for call in calls:
        call.cancel()


async def test_what_earlier_runs_spent_counts():
    with pytest.raises(Halt, match="Raise --max-cost"):
        await Ledger(1.0, spent=0.9).reserve(0.2)


async def test_a_reservation_is_saved_before_its_call_and_given_back_if_it_cannot_be():
    saved = []

    async def save():
        saved.append(ledger.committed)
        raise Halt("disk full")

    ledger = Ledger(1.0, save=save)
    with pytest.raises(Halt):
        await ledger.reserve(0.25)
    assert (saved, ledger.committed) == ([0.25], 0)


@given(st.lists(st.tuples(st.floats(0.001, 0.5), st.floats(0, 1), st.integers(0, 5)), max_size=30))
def test_concurrent_calls_never_pass_the_budget(calls):
    async def call(ledger, worst, share, ticks):
        await ledger.reserve(worst)
        assert ledger.committed <= 1.0 + 1e-9
        for _ in range(ticks):
            await asyncio.sleep(0)
        ledger.settle(worst, worst * share)
        return worst * share

    async def run_all():
        ledger = Ledger(1.0)
        return await asyncio.gather(*(call(ledger, *each) for each in calls), return_exceptions=True)

    outcomes = asyncio.run(run_all())
    assert sum(outcome for outcome in outcomes if not isinstance(outcome, Halt)) <= 1.0 + 1e-9
