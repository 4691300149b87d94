"""The API's own socket. Serve's proxy has one address for the whole cluster, which cannot be changed."""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from evalfleet.errors import BadInput, Halt


def listen(address: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return socket.create_server((address, port), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise BadInput(
            f"Cannot listen on {address}, port {port}: {cause}. Change --port or --host."
        ) from None


@contextmanager
def serving(app: ASGIApp, listener: socket.socket) -> Iterator[None]:
    """On an event loop of its own. Entered once requests are answered."""
    config = uvicorn.Config(
        app, log_config=None, access_log=False, ws="none", lifespan="off", timeout_graceful_shutdown=2
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
    thread.start()
    try:
        while not server.started:
            if not thread.is_alive():
                raise Halt("The HTTP server did not start.")
            time.sleep(0.01)
        yield
    finally:
        server.should_exit = True
        thread.join(timeout=5)
