"""2 GiB in an S3 server on loopback: `convert` against boto3, and `load` against Run:ai's."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench import workloads
from bench.measure import PROGRAM, ROOT, Command, Report, peak_mib, race, wall_seconds
from bench.seaweed import BUCKET, Store, serving_buckets

SOURCE, TARGET = "model.safetensors", "out.safetensors"

# Each has a fresh process, whose imports are not timed.
LOAD = """
import sys
from bench import contenders
print(contenders.measure(*sys.argv[1:]).seconds)"""


def convert(report: Report, store: Store, folder: Path, rounds: int) -> None:
    urls = [f"s3://{BUCKET}/{key}" for key in (SOURCE, TARGET)]
    ours: Command = [PROGRAM, "convert", *urls, "--dtype", "bf16", "--force"]
    narrow, fetched = folder / "narrow.safetensors", folder / "fetched"
    wall_seconds([PROGRAM, "convert", folder / SOURCE, narrow, "--dtype", "bf16", "--force"])

    def download_and_upload() -> float:
        """With the conversion between them left out."""
        start = time.perf_counter()
        store.client.download_file(BUCKET, SOURCE, str(fetched))
        store.client.upload_file(str(narrow), BUCKET, TARGET)
        seconds = time.perf_counter() - start
        fetched.unlink()
        return seconds

    took = race({"ours": lambda: wall_seconds(ours), "boto3": download_and_upload}, rounds)
    work, peer = "bucket to bucket, as BF16", "boto3's download and upload"
    report.faster(work, took["ours"], peer, took["boto3"], 1)
    report.memory("the same", peak_mib(ours), 256)
    narrow.unlink()


def load(report: Report, rounds: int) -> None:
    def seconds(work: str, library: str) -> float:
        command = [sys.executable, "-c", LOAD, work, library, f"s3://{BUCKET}/{SOURCE}"]
        return float(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)

    peer = "runai-model-streamer"
    contenders = {"ours": lambda: seconds("copy_pt", "anyweights")}
    took = race(contenders | {peer: lambda: seconds("copy_torch", peer)}, rounds)
    report.faster("`load` from a bucket", took["ours"], peer, took[peer], 1)


def run(report: Report, folder: Path, rounds: int) -> None:
    report.table("Buckets")
    model, rounds = workloads.same_as_safetensors(folder), min(rounds, 3)
    with (
        tempfile.TemporaryDirectory(dir=folder) as work,
        serving_buckets(Path(work).resolve()) as store,
    ):
        os.environ.update(store.environment(), RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING="0")
        store.client.upload_file(str(model), BUCKET, SOURCE)
        load(report, rounds)
        convert(report, store, folder, rounds)
