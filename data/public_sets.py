"""Named data sets, through TensorFlow Datasets (TFDS)."""

import concurrent.futures
import contextlib
import importlib.util
import os
import sys
import threading
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import requests

from ..core.errors import UserError
from ..core.lock import wait_for_lock

PROBE_SECONDS = 4
# For each task's public set: the TFDS set that it is made from, and a file that TFDS downloads for that.
SOURCES = {
    "cifar10": ("cifar10", "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"),
    "moving_mnist": ("mnist", "https://storage.googleapis.com/cvdf-datasets/mnist/train-labels-idx1-ubyte.gz"),
}


def is_available(public_set: str) -> bool:
    """Whether a task's public set is on disk or can be downloaded. It answers within seconds, without TensorFlow."""
    name, url = SOURCES[public_set]
    return _is_prepared(name) or can_reach(url)


def can_reach(url: str) -> bool:
    """Whether TFDS could download it now. TFDS itself retries for minutes before it says no."""
    answer: concurrent.futures.Future[bool] = concurrent.futures.Future()

    def probe() -> None:
        try:
            answer.set_result(_is_reachable(url))
        except (OSError, ValueError):
            answer.set_result(False)

    threading.Thread(target=probe, daemon=True).start()  # a name lookup ignores time-outs, so it gets a thread
    return bool(concurrent.futures.wait([answer], PROBE_SECONDS).done) and answer.result()


def _is_reachable(url: str) -> bool:
    """Opens it as TFDS's downloader does, so that the same proxies, certificates and .netrc apply."""
    if url.startswith("http"):
        with requests.get(url, stream=True, timeout=PROBE_SECONDS) as response:
            return response.status_code == 200
    if url.startswith("ftp"):
        urllib.request.urlopen(url, timeout=PROBE_SECONDS).close()
    return True  # TFDS copies anything else as a file


def prepared_builder(name: str) -> Any:
    """The TFDS builder of a set, which is downloaded and prepared if it has not been."""
    builder = _builder(name)
    if builder.is_prepared():
        return builder
    with _preparation_lock(builder.name):
        builder = _builder(name)  # another process may have prepared it meanwhile, and a builder reads its info once
        if not builder.is_prepared():
            _download(builder, name)
    return builder


def _data_dir() -> str:
    return os.path.expanduser(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets"))


def _is_prepared(name: str) -> bool:
    infos = Path(_data_dir(), name).glob("**/dataset_info.json")
    return any(not path.parent.name.startswith("incomplete") for path in infos)


def _builder(name: str) -> Any:
    if not all(map(importlib.util.find_spec, ("tensorflow", "tensorflow_datasets"))):
        raise UserError(
            f"{name} comes through TensorFlow Datasets: pip install tensorflow tensorflow-datasets. Or download it "
            "yourself and pass --data_dir, or try --dataset=demo."
        )
    import tensorflow_datasets as tfds

    try:
        return tfds.builder(name)
    except (tfds.core.registered.DatasetNotFoundError, ValueError, TypeError):
        raise UserError(
            f"--dataset={name} is not demo, auto or a set that TFDS knows. For your own, use --data_dir."
        ) from None


@contextlib.contextmanager
def _preparation_lock(name: str) -> Iterator[None]:
    """Lets one process at a time prepare a set. TFDS has no lock, and two would write over each other's files."""
    with contextlib.ExitStack() as held:
        try:
            if "://" not in _data_dir():  # a bucket cannot hold a lock
                held.enter_context(wait_for_lock(Path(_data_dir(), f".{name}.lock"), f"preparing {name}"))
        except OSError as error:
            raise UserError(
                f"Cannot prepare {name} in {_data_dir()}: {error.strerror}. Set TFDS_DATA_DIR to a folder of your own."
            ) from None
        yield


def _download(builder: Any, name: str) -> None:
    way_out = "Check the network, or download it yourself and pass --data_dir, or try --dataset=demo."
    url = next(iter(builder.url_infos or ()), None)
    if url is not None and not can_reach(url):
        raise UserError(f"{name} is not cached, and {url} cannot be reached. {way_out}")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            builder.download_and_prepare()
    except Exception as error:  # each set's own code runs here, and may raise anything
        raise UserError(f"Downloading {name} failed: {str(error).strip()[:400]}\n{way_out}") from None
