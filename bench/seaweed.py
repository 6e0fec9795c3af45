"""A real S3 server on loopback: SeaweedFS, which scripts/install-programs puts in place."""

import contextlib
import json
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import boto3
import botocore.config
import botocore.exceptions

from bench.nginx import free_port

WEED = Path(__file__).parents[1] / ".programs/seaweedfs/bin/weed"
BUCKET = "models"
KEY_ID, SECRET = "writer", "the/secret+of=the-writer"
# It may read objects, and neither list nor write them.
READER_ID = "reader"


@dataclass
class Store:
    url: str
    client: Any

    def environment(self) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }


def _identities() -> str:
    rights = {KEY_ID: ["Admin", "Read", "Write", "List"], READER_ID: ["Read"]}
    identities = [
        {"name": name, "credentials": [{"accessKey": name, "secretKey": SECRET}], "actions": may}
        for name, may in rights.items()
    ]
    return json.dumps({"identities": identities})


def _client(url: str, **settings: Any) -> Any:
    return boto3.client(
        "s3",
        "us-east-1",
        endpoint_url=url,
        aws_access_key_id=KEY_ID,
        aws_secret_access_key=SECRET,
        config=botocore.config.Config(proxies={}, **settings),
    )


def _wait_for(client: Any, process: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(
            botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError
        ):
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket=BUCKET)
            client.put_object(Bucket=BUCKET, Key="ready", Body=bytes(4096))
            return
        time.sleep(0.2)
    raise RuntimeError(f"SeaweedFS did not start: {log.read_text()[-2000:]}")


@contextlib.contextmanager
def serving_buckets(folder: Path) -> Iterator[Store]:
    (folder / "identities.json").write_text(_identities())
    servers = ("master", "volume", "filer", "s3")
    ports = {f"{server}.port{kind}": free_port() for server in servers for kind in ("", ".grpc")}
    flags = ports | {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "dir": folder, "s3": "true"}
    flags |= {"s3.config": folder / "identities.json", "s3.port.iceberg": 0}
    flags |= {"master.volumeSizeLimitMB": 1024, "volume.max": 100, "master.peers": "none"}
    url, log = f"http://127.0.0.1:{ports['s3.port']}", folder / "log"
    command = [str(WEED), "server", *(f"-{flag}={value}" for flag, value in flags.items())]
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command, cwd=folder, stdout=output, stderr=output, env={"HOME": str(folder)}
        ) as process,
    ):
        try:
            _wait_for(_client(url, retries={"max_attempts": 0}), process, log)
            yield Store(url, _client(url))
        finally:
            process.kill()
