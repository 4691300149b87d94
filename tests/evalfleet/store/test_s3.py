from collections import Counter

import pytest

from evalfleet import load_run
from evalfleet.store.folder import Folder
from tests.evalfleet.store.test_writer import opened, row
from tests.support.s3_server import CREDENTIALS, S3Server, minio


class CountingS3(S3Server):
    def _serve(self, environ, start_response):
        self.requests[environ["REQUEST_METHOD"], environ["PATH_INFO"]] += 1
        return super()._serve(environ, start_response)


@pytest.fixture(autouse=True)
def credentials(monkeypatch):
    for name, value in CREDENTIALS.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(params=["moto", pytest.param("minio", marks=pytest.mark.exhaustive)])
def location(request, tmp_path):
    if request.param == "moto":
        yield request.getfixturevalue("s3").location("run")
    else:
        with minio(tmp_path) as address:
            yield address


@pytest.fixture
def s3():
    server = CountingS3()
    server.requests = Counter()
    with server:
        yield server


def test_resuming_asks_for_each_part_once(s3):
    with opened(s3.location("run")) as writer:
        for index in range(5):
            writer.write_samples([row(index, "ok" if index else "error")])
    s3.requests.clear()
    with opened(s3.location("run")) as writer:
        assert len(writer.finished) == 4
        writer.tidy()
    assert [count for (_, path), count in s3.requests.items() if "/part-" in path] == [1] * 5
    assert load_run(s3.location("run")).samples.num_rows == 4


def test_a_resumed_run_is_compacted_and_loses_no_row(location):
    for index in range(3):
        with opened(location) as writer:
            assert len(writer.finished) == index
            writer.write_samples([row(index, "ok")])
    with opened(location) as writer:
        writer.tidy()
    assert len(Folder(location).child("samples").names()) == 1
    assert load_run(location).samples.num_rows == 3


@pytest.mark.parametrize("before", [None, b"lapsed"])
def test_of_two_writers_that_both_find_the_lease_free_only_one_takes_it(location, before):
    first, second = Folder(location), Folder(location)
    if before:
        first.write("lease", before)

    def while_the_other_takes_it(there):
        assert there == before
        assert second.replace_if("lease", lambda _: True, b"second")
        return True

    assert not first.replace_if("lease", while_the_other_takes_it, b"first")
    assert first.read("lease") == b"second"
