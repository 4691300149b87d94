import os

import pytest

from evalfleet import Options
from evalfleet.calls.access import Access, access_to
from evalfleet.calls.checks import check_outside
from evalfleet.errors import BadInput
from tests.support.api_calls import on_api

LOCAL = "http://127.0.0.1:9/v1"


@pytest.fixture(autouse=True)
def nothing_set(monkeypatch, tmp_path):
    (tmp_path / ".env").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OPENAI_BASE_URL")


def test_openai_needs_a_key():
    with pytest.raises(BadInput, match=r"OPENAI_API_KEY is not set.*\.env"):
        access_to(on_api(None))


def test_another_address_needs_a_key_only_if_the_user_named_one():
    assert access_to(on_api(LOCAL)) == Access(LOCAL, None)
    with pytest.raises(BadInput, match="MY_KEY is not set"):
        access_to(on_api(LOCAL, api_key_env="MY_KEY"))


def test_dotenv_is_read_but_not_exported(tmp_path):
    (tmp_path / ".env").write_text(f"OPENAI_API_KEY=sk-from-file\nOPENAI_BASE_URL={LOCAL}/\n")
    access = access_to(on_api(None))
    assert access == Access(LOCAL, "sk-from-file")
    assert "sk-from-file" not in repr(access)
    assert "OPENAI_API_KEY" not in os.environ


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OPENAI_API_KEY", "sk-secret\nmore"),
        ("OPENAI_API_KEY", "sk-secret\u200b"),
        ("OPENAI_BASE_URL", "http://me:secret@127.0.0.1:9/v1"),
        ("OPENAI_BASE_URL", "http://127.0.0.1:9/v1?key=secret"),
        ("OPENAI_BASE_URL", "http://127.0.0.1:secret/v1"),
        ("OPENAI_BASE_URL", "127.0.0.1:9/secret"),
    ],
)
def test_a_bad_setting_is_named_but_not_shown(monkeypatch, name, value):
    monkeypatch.setenv("OPENAI_BASE_URL", LOCAL)
    monkeypatch.setenv(name, value)
    with pytest.raises(BadInput, match=name) as raised:
        access_to(on_api(None))
    assert "secret" not in str(raised.value)


def test_a_placeholder_key_does_not_garble_messages():
    assert Access(LOCAL, "x").without_key("max_tokens, key x") == "max_tokens, key [key]"


def test_the_account_goes_to_openai_alone(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-1")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    assert access_to(on_api(None)).headers()["OpenAI-Organization"] == "org-1"
    assert "OpenAI-Organization" not in access_to(on_api(LOCAL)).headers()


@pytest.mark.parametrize(
    ("flags", "key", "is_told"),
    [
        ({"judge_base_url": LOCAL}, "sk-openai", True),
        ({"judge_base_url": LOCAL, "judge_api_key_env": "OTHER_KEY"}, "other", False),
        ({"judge_base_url": LOCAL, "judge_api_key_env": "OPENAI_API_KEY"}, "sk-openai", False),
        ({}, "sk-openai", False),
    ],
)
def test_the_user_is_told_before_openais_key_goes_elsewhere(monkeypatch, flags, key, is_told):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-openai")
    monkeypatch.setenv("OTHER_KEY", "other")
    judge, said = Options(**flags).judge(), []
    check_outside(judge, said.append)
    assert access_to(judge).key == key
    assert ("OPENAI_API_KEY will go to 127.0.0.1:9" in "".join(said)) == is_told
