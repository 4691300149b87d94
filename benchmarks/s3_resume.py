"""Resuming, and stopping with Ctrl-C, a run of 2,000 parts on a simulated S3 that takes 50 ms a request."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.simulated_server import simulated_server, take_statistics
from benchmarks.timing import gsm8k_file, timed, write_questions
from evalfleet.store.folder import Folder
from tests.support.commands import task_command
from tests.support.ray_cluster import RayCluster
from tests.support.s3_server import CREDENTIALS, S3Server

PARTS = 2000


class SlowS3(S3Server):
    delay_s = 0.0

    def _serve(self, environ, start_response):
        time.sleep(self.delay_s)
        return super()._serve(environ, start_response)


def measure() -> dict[str, float]:
    os.environ.update(CREDENTIALS, AWS_EC2_METADATA_DISABLED="true")
    with (
        tempfile.TemporaryDirectory() as scratch,
        simulated_server() as quick,
        simulated_server(slots=1, seconds=0.5) as slow,
        SlowS3() as s3,
        RayCluster() as cluster,
    ):
        run, data = Path(scratch) / "run", write_questions(Path(scratch) / "data.jsonl", PARTS + 200)
        flags = ["--local-data-path", data, "--fewshot-path", gsm8k_file("train"), "--num-questions", "all"]
        timed(task_command("gsm8k", *flags, "--base-url", quick, "--output-dir", run), cluster.env)
        rows, remote = pq.read_table(run / "samples"), Folder(s3.location("run"))
        remote.write("run.json", (run / "run.json").read_bytes())
        for index in range(PARTS):
            pq.write_table(rows.slice(index, 1), run / "part")
            remote.write(f"samples/part-0-{index:06d}.parquet", (run / "part").read_bytes())
        shutil.rmtree(run)

        s3.delay_s = 0.05
        command = task_command("gsm8k", *flags, "--output-dir", remote.location)
        start = time.perf_counter()
        with subprocess.Popen([*map(str, command), "--base-url", slow], env=cluster.env) as process:
            while not take_statistics(slow)["requests"]:
                assert process.poll() is None
                time.sleep(0.1)
            resumed = time.perf_counter()
            process.send_signal(signal.SIGINT)
        stopped = time.perf_counter()
        assert process.returncode == 3
        finishing = timed([*command, "--base-url", quick], cluster.env)
    return {
        "from the command to its first request, s": resumed - start,
        "from Ctrl-C to the exit, s": stopped - resumed,
        "resuming to the end, with compaction, s": finishing.seconds,
    }
