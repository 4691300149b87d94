import pickle

import pytest

from deployments.api.http.access import TokenCheck
from tests.support.scripted_jobs import ScriptedApi

TOKEN = "a-token-of-some-length"


@pytest.fixture
def guarded(tmp_path):
    return ScriptedApi(tmp_path, token=TokenCheck.of(TOKEN))


def test_every_route_but_healthz_needs_the_token(guarded):
    paths = guarded.http.app.openapi()["paths"] | {"/docs": ["get"], "/openapi.json": ["get"]}
    statuses = {
        (method, path): guarded.http.request(method, path).status_code
        for path, methods in paths.items()
        for method in methods
    }
    assert statuses.pop(("get", "/healthz")) == 200
    assert set(statuses.values()) == {401} and len(statuses) > 10


@pytest.mark.parametrize(
    "header", [f"Bearer {TOKEN}x", "Bearer", TOKEN, "Basic !", "Basic /w==", b"Bearer \xff"]
)
def test_a_wrong_token(guarded, header):
    assert guarded.post(headers={"Authorization": header}).status_code == 401


def test_the_token_as_a_bearer_or_as_a_browsers_password(guarded):
    assert guarded.post(headers={"Authorization": f"bearer {TOKEN}", "Host": "head:8000"}).status_code == 202
    assert "Basic" in guarded.http.get("/").headers["WWW-Authenticate"]
    assert guarded.http.get("/", auth=("anyone", TOKEN)).status_code == 200


def test_the_check_does_not_hold_the_token():
    assert TOKEN.encode() not in pickle.dumps(TokenCheck.of(TOKEN))


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://127.0.0.1:8000"}, 202),
        ({"Origin": "https://behind-a-proxy.example", "Sec-Fetch-Site": "same-origin"}, 202),
    ],
)
def test_another_sites_page_cannot_post(api, headers, status):
    assert api.post(headers=headers).status_code == status


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("rebound.example:8000", 403),
        ("127.0.0.1.example", 403),
        ("[", 403),
        ("localhost:9", 200),
        ("[::1]:9", 200),
    ],
)
def test_with_no_token_only_loopback_names_are_answered(api, host, status):
    assert api.http.get("/v1/runs", headers={"Host": host}).status_code == status
