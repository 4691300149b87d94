import pytest

from deployments.models.ledger import LAPSES_AFTER_S, Ledger, Use


class Clock:
    now = 0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


def test_a_model_is_idle_from_its_last_release(clock):
    ledger = Ledger(clock)
    for claim in "ab":
        ledger.renew("app", claim, "model", {})
    ledger.release("app", "a")
    assert ledger.uses() == {"app": Use("model", runs=1, idle_s=None)}
    clock.now = 5
    ledger.release("app", "b")
    clock.now = 7
    assert ledger.uses() == {"app": Use("model", runs=0, idle_s=2)}


def test_a_silent_drivers_claim_lapses_and_it_is_told_so_when_it_returns(clock):
    ledger = Ledger(clock)
    assert [ledger.renew("app", "a", "model", {}) for _ in range(2)] == [False, True]
    clock.now = LAPSES_AFTER_S - 1
    assert ledger.idle_seconds("app") is None
    clock.now = LAPSES_AFTER_S
    assert ledger.idle_seconds("app") == LAPSES_AFTER_S
    assert not ledger.renew("app", "a", "model", {})


def test_a_restarted_ledger_calls_nothing_idle_until_runs_could_claim_again(clock):
    ledger = Ledger(clock)
    assert ledger.idle_seconds("app") is None
    clock.now = LAPSES_AFTER_S
    assert ledger.idle_seconds("app") == LAPSES_AFTER_S


def test_a_retired_models_token_is_not_kept(clock):
    ledger = Ledger(clock)
    ledger.renew("app", "a", "model", {"HF_TOKEN": "secret"})
    assert ledger.environment("app") == {"HF_TOKEN": "secret"}
    ledger.forget("app")
    assert (ledger.environment("app"), ledger.uses()) == ({}, {})
