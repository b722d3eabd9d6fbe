"""Tiny networks of each family, as local folders and as a hub's cache or server would hold them.

The files in models/backbones/tiny/ were written by timm 1.0.32 and Transformers 5.27.1, with random weights.
Its features.json has what those libraries made of `PIXELS`.
"""

import json
import shutil
from pathlib import Path

import numpy as np

TINY = Path(__file__).parent / "models/backbones/tiny"
PIXELS = np.random.RandomState(0).randn(1, 36, 36, 3).astype(np.float32)
CONFIGS = {
    "resnet_basic": {"architecture": "resnet18"},
    "resnet_bottleneck": {"architecture": "resnet50"},
    "resnet_deep": {"architecture": "resnet26t"},
    "dinov2": {"model_type": "dinov2", "num_attention_heads": 2},
}
COMMIT = "0123456789" * 4


def write_backbone(folder, kind="resnet_basic", **config):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(TINY / f"{kind}.safetensors", folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIGS[kind] | config))
    return folder


def use_own_hub(monkeypatch, endpoint=None):
    """An empty cache in ./hub. Without an `endpoint`, the client is offline."""
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("hub").absolute()))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", endpoint is None)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    if endpoint is not None:
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)


def cache_backbone(name, kind):
    """Puts it in ./hub as a download would."""
    repository = Path("hub", f"models--{name.replace('/', '--')}")
    write_backbone(repository / "snapshots" / COMMIT, kind)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)
