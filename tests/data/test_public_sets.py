import concurrent.futures
import http.server
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from samples import write

from reprise.data import public_sets
from reprise.data.files import ReadOptions
from reprise.data.images import labelled
from reprise.data.images.squares import SquareFormat
from reprise.models.layers.scaling import resize_squares, to_frame


@pytest.fixture
def server():
    """Has the file /there, and notes what it is asked for. As a proxy, it is asked for whole URLs."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200 if self.path.endswith("/there") else 404)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{running.server_port}", asked=asked)
        running.shutdown()


def test_the_probe_wants_the_file_itself(server):
    assert public_sets.can_reach(f"{server.url}/there")
    assert not public_sets.can_reach(f"{server.url}/gone")


def test_the_probe_takes_the_proxy_that_tfds_would(server, monkeypatch):
    """`requests` honours all_proxy, and `urllib` does not."""
    monkeypatch.delenv("http_proxy")
    monkeypatch.delenv("no_proxy")
    monkeypatch.setenv("all_proxy", server.url)
    assert public_sets.can_reach(f"{server.url}/there")
    assert server.asked == [f"{server.url}/there"]


def test_a_set_that_two_want_at_once_is_prepared_once(monkeypatch, tmp_path):
    prepared = []
    second_has_come = threading.Event()

    def download_and_prepare():
        assert second_has_come.wait(30)
        prepared.append("digits")

    builder = SimpleNamespace(
        name="digits", url_infos={}, is_prepared=lambda: bool(prepared), download_and_prepare=download_and_prepare
    )
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "new"))
    monkeypatch.setattr("tensorflow_datasets.builder", lambda name: builder)
    monkeypatch.setattr("reprise.core.lock.log.info", lambda message: second_has_come.set())
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(public_sets.prepared_builder, ["digits", "digits"]))
    assert prepared == ["digits"]


@pytest.mark.parametrize("shape", [(28, 28, 1), (None, None, 1)])
def test_a_tfds_set_is_scaled_and_unlabelled_images_are_left_out(shape, monkeypatch):
    images = np.random.RandomState(0).randint(0, 256, (3, 28, 28, 1), np.uint8)
    features = {"image": SimpleNamespace(shape=shape), "label": SimpleNamespace(names=["even", "odd"])}
    builder = SimpleNamespace(
        info=SimpleNamespace(features=features, supervised_keys=None, splits=["train"], full_name="digits/1.0.0"),
        data_dir=write(Path("digits/dataset_info.json"), "{}").parent,
        as_dataset=lambda *_, **__: tf.data.Dataset.from_tensor_slices({"image": images, "label": [1, -1, 0]}),
    )
    monkeypatch.setattr(labelled, "prepared_builder", lambda name: builder)
    items = labelled.read_tfds_images("digits", SquareFormat(24, resize_squares), ReadOptions()).items
    assert [image.class_name for image in items] == ["odd", "even"]
    scaled = tf.data.Dataset.from_tensor_slices(images[::2]).map(lambda image: to_frame(image, 24, 24))
    np.testing.assert_array_equal([image.pixels[..., 1:2] for image in items], list(scaled.as_numpy_iterator()))
