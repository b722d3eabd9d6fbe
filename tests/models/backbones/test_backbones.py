import hashlib
import http.server
import json
import threading
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from backends import array, tensor
from tiny_backbones import COMMIT, CONFIGS, PIXELS, TINY, use_own_hub, write_backbone

from reprise.core.errors import UserError
from reprise.models.backbones import files
from reprise.models.backbones.pretrained import Pretrained


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    use_own_hub(monkeypatch)


def loaded(name, image_size=36):
    source = Pretrained.find(str(name))
    backbone = source.build(image_size)
    source.load_into(backbone)
    return backbone


@pytest.mark.parametrize("kind", CONFIGS)
def test_features_are_those_of_the_original(kind):
    backbone = loaded(write_backbone("net", kind))
    expected = json.loads((TINY / "features.json").read_text())[kind]
    np.testing.assert_allclose(array(backbone(tensor(PIXELS))), [expected], rtol=1e-4, atol=1e-4)
    assert backbone.width == len(expected)
    assert len(backbone.stored_weights()) == len(backbone.weights)
    assert not backbone.trainable_weights


def test_a_config_gives_the_normalisation_and_a_bare_file_says_what_it_assumes(log):
    write_backbone("net", pretrained_cfg={"mean": [0.5] * 3, "std": [0.25] * 3})
    assert Pretrained.find("net/model.safetensors").std == [0.25] * 3
    Path("net/config.json").write_text('{"task": "cifar_crnn"}')
    assert Pretrained.find("net/model.safetensors").std == [0.229, 0.224, 0.225]
    assert "no model's config.json" in log.text


@pytest.mark.parametrize(
    ("kind", "config", "tensors", "cause"),
    [
        ("resnet_basic", {"architecture": "resnetblur18"}, {}, "architecture is resnetblur18"),
        ("resnet_basic", {"pretrained_cfg": {"std": [0, 1, 1]}}, {}, "deviation"),
        ("resnet_basic", {}, {"layer1.0.se.fc1.weight": np.zeros((2, 4, 1, 1))}, "layer1.0.se.fc1"),
        ("resnet_basic", {}, {"layer1.0.conv2.weight": np.zeros((4, 2, 3, 3))}, "grouped"),
        ("resnet_basic", {}, {"conv1.weight": np.zeros((64, 1, 7, 7))}, "RGB"),
        ("resnet_basic", {}, {"bn1.running_mean": None}, "lacks 'bn1.running_mean'"),
        ("resnet_basic", {}, {"bn1.bias": np.full(64, np.nan)}, "not finite"),
        ("resnet_basic", {}, {"layer1.0.conv1.weight": None}, "no kind that Reprise can build"),
        ("dinov2", {"use_swiglu_ffn": True}, {}, "use_swiglu_ffn"),
        ("dinov2", {}, {"embeddings.register_tokens": np.zeros((1, 4, 8))}, "register tokens"),
    ],
)
def test_a_variant_that_would_be_misread_is_refused(kind, config, tensors, cause):
    path = write_backbone("net", kind, **config) / "model.safetensors"
    changed = safetensors.numpy.load_file(path) | tensors
    safetensors.numpy.save_file({name: value for name, value in changed.items() if value is not None}, path)
    with pytest.raises(UserError, match=f"{cause}.*Supported are"):
        loaded("net")


def test_mistaken_files_and_sizes_are_named():
    Path("net.pth").write_bytes(b"PK\x03\x04 as a pickled archive begins")
    Path("empty").mkdir()
    causes = {
        "net.pth": "no safetensors file",
        "empty": "holds no model",
        "a/b.safetensors": "not exist",
        "": "not exist",
    }
    for name, cause in causes.items():
        with pytest.raises(UserError, match=cause):
            Pretrained.find(name)
    with pytest.raises(UserError, match="patches of 4 pixels"):
        loaded(write_backbone("net", "dinov2"), 30)


def test_weights_that_changed_since_they_were_recorded_are_refused():
    source = Pretrained.find(str(write_backbone("net")))
    write_backbone("net", "resnet_deep")
    with pytest.raises(UserError, match="has changed since the run began"):
        source.load_into(source.build(36))


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves ./served as the model `our/net`, and never answers for `our/silent`."""

    def do_HEAD(self):
        if self.path.startswith("/our/silent/"):
            self.server.closing.wait()
            return b""
        is_known = self.path.startswith("/our/net/resolve/")
        content = Path("served", Path(self.path).name).read_bytes() if is_known else b""
        self.send_response(200 if is_known else 404)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.closing = threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        use_own_hub(monkeypatch, f"http://127.0.0.1:{server.server_port}")
        yield
        server.closing.set()
        server.shutdown()


def test_a_download_is_recorded_and_then_works_offline(hub, monkeypatch):
    content = (write_backbone("served") / "model.safetensors").read_bytes()
    source = Pretrained.find("our/net")
    assert (source.name, source.revision, source.sha256) == ("our/net", COMMIT, hashlib.sha256(content).hexdigest())
    with pytest.raises(UserError, match=r"gives no model\.safetensors under that name"):
        Pretrained.find("our/typo")
    use_own_hub(monkeypatch)
    assert Pretrained.find("our/net") == source
    source.load_into(source.build(36))


def test_a_hub_that_does_not_answer_is_given_up_with_what_to_fetch(hub, monkeypatch):
    monkeypatch.setattr(files, "PROBE_SECONDS", 0.1)
    with pytest.raises(
        UserError, match=r"(?s)main/model\.safetensors\n.*main/config\.json\n.*--backbone=<that folder>"
    ):
        Pretrained.find("our/silent")
