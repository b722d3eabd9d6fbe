"""Named sets, through TensorFlow Datasets."""

import concurrent.futures
import contextlib
import os
import sys
import threading
import urllib.error
import urllib.request
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..core.errors import UserError

PROBE_SECONDS = 4
# For each task's public set: the TFDS set that it is made from, and a file that TFDS downloads for that.
SOURCES = {
    "cifar10": ("cifar10", "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"),
    "moving_mnist": ("mnist", "https://storage.googleapis.com/cvdf-datasets/mnist/train-labels-idx1-ubyte.gz"),
}


def is_at_hand(public_set: str) -> bool:
    """Whether a task's public set is cached or can be downloaded. It answers within seconds, without TensorFlow."""
    name, url = SOURCES[public_set]
    return is_prepared(name) or can_reach([url])


def is_prepared(name: str) -> bool:
    folder = Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser() / name
    return any(not path.parent.name.startswith("incomplete") for path in folder.glob("**/dataset_info.json"))


def can_reach(urls: Iterable[str]) -> bool:
    """TFDS's downloader retries without end, and a name lookup heeds no time-out, so a thread tries first."""
    answer: concurrent.futures.Future[bool] = concurrent.futures.Future()

    def probe() -> None:
        try:
            for url in urls:
                urllib.request.urlopen(url, timeout=PROBE_SECONDS).close()
        except (OSError, ValueError):
            answer.set_result(False)
        else:
            answer.set_result(True)

    threading.Thread(target=probe, daemon=True).start()
    return bool(concurrent.futures.wait([answer], PROBE_SECONDS).done) and answer.result()


def prepared_builder(name: str) -> Any:
    """The TFDS builder of a set, which is downloaded and prepared if it has not been."""
    import tensorflow_datasets as tfds

    try:
        builder = tfds.builder(name)
    except (tfds.core.registered.DatasetNotFoundError, ValueError, TypeError):
        raise UserError(
            f"--dataset={name} is not demo, auto or a set that TFDS knows. For your own, use --data_dir."
        ) from None
    if builder.is_prepared():
        return builder
    way_out = "Check the network, or download it yourself and pass --data_dir, or try --dataset=demo."
    urls = list(builder.url_infos or ())[:1]
    if not can_reach(urls):
        raise UserError(f"{name} is not cached, and {urls[0]} cannot be reached. {way_out}")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            builder.download_and_prepare()
    except Exception as error:  # each set's own code runs here, and may raise anything
        raise UserError(f"Downloading {name} failed: {str(error).strip()[:400]}\n{way_out}") from None
    return builder
