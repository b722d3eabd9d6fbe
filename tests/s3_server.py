"""moto's S3 server on loopback. Import both fixtures, and ask for `s3`."""

import importlib.util
import os
import secrets
import socket
import subprocess
import sys
import time
import urllib.request
from dataclasses import dataclass

import fsspec
import pytest

START_SECONDS = 120


@dataclass(frozen=True)
class S3:
    """A new, empty bucket. This process has `environment` already; a forked one must be given it."""

    url: str
    environment: dict[str, str]

    @property
    def fs(self):
        return fsspec.filesystem("s3", use_listings_cache=False)

    def names(self, folder=""):
        """The objects below a folder, hidden ones aside."""
        top = f"{self.url}/{folder}".removeprefix("s3://").rstrip("/")
        return sorted(path.removeprefix(f"{top}/") for path in self.fs.find(top) if "/." not in path)


def environment_for(endpoint):
    """Dummy keys, and nothing by which a client would look for other keys or other hosts."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


@pytest.fixture(scope="session")
def s3_endpoint():
    if missing := [name for name in ("moto", "s3fs") if importlib.util.find_spec(name) is None]:
        pytest.skip(f"needs {' and '.join(missing)}")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    endpoint = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "moto.server", "--host=127.0.0.1", f"--port={port}"]
    environment = os.environ | environment_for(endpoint)
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            _wait_for(server, port)
            yield endpoint
        finally:
            server.terminate()


@pytest.fixture
def s3(s3_endpoint, monkeypatch):
    environment = environment_for(s3_endpoint)
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    bucket = f"bucket-{secrets.token_hex(4)}"
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    without_proxy.open(urllib.request.Request(f"{s3_endpoint}/{bucket}", method="PUT")).close()
    yield S3(f"s3://{bucket}", environment)
    fsspec.get_filesystem_class("s3").clear_instance_cache()  # they remember the endpoint


def _wait_for(server, port):
    deadline = time.monotonic() + START_SECONDS
    while True:
        try:
            socket.create_connection(("127.0.0.1", port)).close()
            return
        except OSError:
            assert server.poll() is None, "The S3 server has ended."
            assert time.monotonic() < deadline, "The S3 server does not answer."
            time.sleep(0.05)
