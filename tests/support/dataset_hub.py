"""Stand-ins for the dataset hub. Nothing here leaves loopback."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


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

    def log_message(self, *_):
        pass


@contextmanager
def hub_with(monkeypatch, cache, splits):
    """A hub that answers, and a `load_dataset` that gives `splits[name, config, split]`."""
    import datasets

    def load_dataset(name, config, split):
        if (name, config, split) not in splits:
            raise datasets.exceptions.DatasetNotFoundError(f"Dataset '{name}' doesn't exist on the Hub.")
        return datasets.Dataset.from_list(splits[name, config, split])

    with HTTPServer(("127.0.0.1", 0), _Answering) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        point_at(monkeypatch, cache, f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(datasets, "load_dataset", load_dataset)
        try:
            yield
        finally:
            server.shutdown()
