"""Finds a backbone's files, on the disk or on the Hugging Face hub. Only safetensors and JSON are ever fetched."""

import concurrent.futures
import os
import re
import threading
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import UserError
from ...core.log import log

WEIGHTS = "model.safetensors"
CONFIG = "config.json"
HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+", re.ASCII)
WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".h5", ".keras")
PROBE_SECONDS = 5


@dataclass(frozen=True)
class Files:
    """A backbone's files on this machine.

    Attributes:
        name: The model's name on the hub, or the absolute path of its weights.
        revision: Its commit on the hub, or None for a local file.
        config: Where its `config.json` is, if it has one.
    """

    name: str
    revision: str | None
    weights: Path
    config: Path


def find_files(name: str, revision: str | None = None) -> Files:
    """`name` is a file, a folder or a name on the hub. With a revision, it is the last."""
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if revision is None and name and path.exists():
        weights = path / WEIGHTS if path.is_dir() else path
        if not weights.is_file():
            raise UserError(f"--backbone={name} is no file, and holds no {WEIGHTS}. Name the file of weights itself.")
        return Files(str(weights), None, weights, weights.with_name(CONFIG))
    if not HUB_NAME.fullmatch(name) or name.lower().endswith(WEIGHT_SUFFIXES):
        raise UserError(
            f"--backbone={name} does not exist, and is no name on the Hugging Face hub, such as timm/resnet18.a1_in1k. "
            "Check the path."
        )
    weights = _from_hub(name, WEIGHTS, revision)
    commit = weights.parent.name  # the hub's cache has a folder for each
    return Files(name, commit, weights, _from_hub(name, CONFIG, commit))


def _from_hub(name: str, file: str, revision: str | None) -> Path:
    """What is cached is used without a look at the network."""
    import huggingface_hub as hub

    try:
        cached = hub.try_to_load_from_cache(name, file, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        _probe(hub.hf_hub_url(name, file, revision=revision))
        log.info(f"Downloading {file} of {name}")
        return Path(hub.hf_hub_download(name, file, revision=revision))
    except Exception as error:  # the client's errors have no common base, and differ between its versions
        raise UserError(_download_error(name, file, revision, error)) from None


def _probe(url: str) -> None:
    """Raises what a download would, but within seconds: the client itself tries again for minutes."""
    import huggingface_hub as hub

    answer: concurrent.futures.Future[object] = concurrent.futures.Future()

    def ask() -> None:
        try:
            answer.set_result(hub.get_hf_file_metadata(url, timeout=PROBE_SECONDS))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()  # a name lookup ignores time-outs, so it gets a thread
    answer.result(PROBE_SECONDS)


def _download_error(name: str, file: str, revision: str | None, error: Exception) -> str:
    import huggingface_hub as hub

    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404) or isinstance(error, hub.errors.HFValidationError):
        return (
            f"--backbone={name} is no local file, and the Hugging Face hub gives no {file} under that name. "
            "Check the name; for a private model, set HF_TOKEN. Weights in other formats are not read."
        )
    cause = str(error).strip().partition("\n")[0].rstrip(".") or "no answer"
    urls = "".join(f"  {hub.hf_hub_url(name, one, revision=revision)}\n" for one in (WEIGHTS, CONFIG))
    return (
        f"The backbone {name} is not cached in {hub.constants.HF_HUB_CACHE}, and cannot be downloaded ({cause:.200}). "
        f"Fetch these elsewhere:\n{urls}Put both in one folder, and start a run with --backbone=<that folder>.\n"
        "To train without them, from scratch, give --preset=default and no --backbone."
    )
