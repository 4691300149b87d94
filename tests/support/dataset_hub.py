"""Stand-ins for the dataset hub. Nothing here leaves loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

HEAD = "a" * 40


def point_at(monkeypatch, cache, endpoint, *, offline=False):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_ENDPOINT", endpoint)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", offline)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", cache)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", offline)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


class _Answering(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        self.end_headers()

    def do_GET(self):
        """Every branch is at the commit HEAD."""
        revision = self.path.partition("/revision/")[2].partition("?")[0]
        self.do_HEAD()
        self.wfile.write(json.dumps({"id": "any", "sha": revision if len(revision) == 40 else HEAD}).encode())

    def log_message(self, *_):
        pass


@contextmanager
def hub_with(monkeypatch, cache, splits):
    """A hub that answers, and a `load_dataset` that gives `splits[name, config, split]`.

    Gives the revisions that were asked for.
    """
    import datasets

    revisions = []

    def load_dataset(name, config, *, revision, split=None, **_):
        revisions.append(revision)
        found = {
            key[2]: datasets.Dataset.from_list(rows)
            for key, rows in splits.items()
            if key[:2] == (name, config)
        }
        if not found or split not in (None, *found):
            raise datasets.exceptions.DatasetNotFoundError(f"Dataset '{name}' doesn't exist on the Hub.")
        return found[split] if split else datasets.DatasetDict(found)

    with HTTPServer(("127.0.0.1", 0), _Answering) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        point_at(monkeypatch, cache, f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(datasets, "load_dataset", load_dataset)
        try:
            yield revisions
        finally:
            server.shutdown()
