import pytest

from judge.gateway.chat import ChatApi
from judge.gateway.gateway import Gateway
from tests.support.api_calls import Unobserved
from tests.support.api_server import ApiServer


@pytest.fixture
def api():
    with ApiServer(reply=lambda body: "hello") as server:
        yield server


@pytest.fixture
async def gateway():
    chat = ChatApi()
    yield Gateway(chat.send, Unobserved())
    await chat.close()
