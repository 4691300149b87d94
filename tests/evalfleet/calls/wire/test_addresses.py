import asyncio
from dataclasses import replace

import pytest

from evalfleet import Options
from evalfleet.calls.access import access_to
from judge.gateway.chat import ChatApi
from tests.support.api_calls import caller_of, chat, on_api, server_model

SECURE = "https://127.0.0.1:9/v1"


async def test_azures_api_version_follows_the_route(connect, api):
    model = await connect(Options(base_url=f"{api.url}/?api-version=2024-10-21").base_url)
    await model.generate(chat())
    assert api.calls[-1].request.path_qs == "/v1/chat/completions?api-version=2024-10-21"


async def test_a_nodes_account_goes_nowhere(connect, api, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj-1")
    await (await connect()).generate(chat())
    assert {"org-1", "proj-1"}.isdisjoint(api.calls[-1].request.headers.values())


@pytest.fixture
async def proxy(monkeypatch):
    """The first lines of the requests that reach it. It lets none through."""
    asked = asyncio.Queue()

    async def refuse(reader, writer):
        asked.put_nowait((await reader.readuntil(b"\r\n\r\n")).splitlines()[0])
        writer.write(b"HTTP/1.1 407 Who are you\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1") as server:
        for name in ("https_proxy", "no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:secret@127.0.0.1:{server.sockets[0].getsockname()[1]}")
        yield asked


async def test_a_server_is_reached_through_the_proxy(proxy):
    async with server_model(SECURE, wait_timeout=0.5) as model:
        with pytest.raises(Exception, match="407") as raised:
            await model.generate(chat())
    assert await proxy.get() == b"CONNECT 127.0.0.1:9 HTTP/1.1"
    assert "secret" not in str(raised.value)


async def test_an_api_is_reached_through_the_proxy_of_the_run_not_of_the_node(proxy, monkeypatch):
    caller, client = replace(caller_of(SECURE), access=access_to(on_api(SECURE))), ChatApi()
    monkeypatch.delenv("HTTPS_PROXY")
    reply = await client.send(caller, {"messages": []})
    await client.close()
    assert proxy.get_nowait() == b"CONNECT 127.0.0.1:9 HTTP/1.1"
    assert "secret" not in repr([reply, caller])


async def test_the_proxy_is_left_out_for_plain_http_and_for_no_proxy(proxy, monkeypatch):
    assert access_to(on_api("http://127.0.0.1:9/v1")).proxy is None
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert access_to(on_api(SECURE)).proxy is None
