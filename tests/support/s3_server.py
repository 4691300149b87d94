"""S3 on loopback: real MinIO, and moto's, with a switch that makes it fail."""

import logging
import os
import threading
import urllib.request
from contextlib import contextmanager

from tests.support.programs import program, serving
from tests.support.ray_cluster import free_port

CREDENTIALS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test-test"}


@contextmanager
def minio(folder):
    """Yields the address of a run's folder in it."""
    (folder / "data" / "results").mkdir(parents=True)
    user, password = CREDENTIALS.values()
    env = os.environ | {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "HOME": str(folder)}
    # It would otherwise ask its maker's site for news.
    env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    endpoint = f"127.0.0.1:{(port := free_port())}"
    command = [
        program("minio-server", "minio", "*"),
        "server",
        "--quiet",
        "--address",
        endpoint,
        folder / "data",
    ]
    with serving(command, port, folder / "minio.log", env, health="/minio/health/cluster"):
        yield f"s3://results/run?endpoint_override={endpoint}&scheme=http&region=us-east-1"


class S3Server:
    def __enter__(self):
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.is_failing, self.refused = False, 0
        self._s3 = create_backend_app("s3")
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        self._endpoint = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self._bucket = f"results-{self._server.server_port}"
        urllib.request.urlopen(
            urllib.request.Request(f"http://{self._endpoint}/{self._bucket}", method="PUT")
        )
        return self

    def __exit__(self, *_):
        self._server.shutdown()

    def location(self, name):
        return f"s3://{self._bucket}/{name}?endpoint_override={self._endpoint}&scheme=http&region=us-east-1"

    def _serve(self, environ, start_response):
        if self.is_failing:
            self.refused += 1
            start_response("503 Service Unavailable", [("Content-Length", "0"), ("Connection", "close")])
            return [b""]
        return self._s3(environ, start_response)
