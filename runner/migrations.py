"""Brings a `config.json` of an older format up to the newest, in memory. The rest of the code knows only that.

To add, rename or remove a stored setting or an entry, or to change what one means, append a function to `MIGRATIONS`,
which raises the format's version. The model's arguments have a version of their own, and come up through
`models/migrations.py` as those in `.keras` files do.
"""

import re
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

Content = dict[str, Any]


def _to_version_2(content: Content) -> None:
    """Adds the version of the model's arguments, and stops calling a user's images by the name of a public set."""
    content["model_version"] = 1
    settings = content["settings"]
    if content["task"] == "cifar_crnn" and settings["data_dir"] is not None:
        settings["dataset"] = "auto"
        content["data"]["name"] = PurePath(settings["data_dir"]).name


# The settings that a run of format 1 or 2 may lack, each with the value that does what such a run did.
_ADDED_SETTINGS: dict[str, Content] = {
    "cifar_crnn": {
        "backbone": None,
        "fine_tune": False,
        "views": None,
        "value_range": None,
        "old_reader": True,
        "balance_classes": False,
        "calibrate": False,
        "crop": True,
    },
    "ocr_ctc": {
        "text_order": "visual",
        "label_format": "plain",
        "language_model": "none",
        "line_finder": "general",
        "warp": 1.0,
        "erase": 0.0,
    },
    "motion_rnn": {
        "clip_format": "plain",
        "columns": None,
        "mirror": "all_or_none",
        "key_poses": 0,
        "joint_inputs": False,
    },
    "video_pixel": {
        "frame_number": "auto",
        "fps": 0.0,
        "frame_stride": 1,
        "color": False,
        "value_range": [],
        "value_scale": "auto",
        "missing_value": None,
        "mirror": True,
        "old_reader": True,
        "coarse_path": False,
        "free_steps": 0,
        "crop": True,
    },
}
_ADDED_TO_EVERY_TASK: Content = {"backend": "tensorflow"} | dict.fromkeys(
    ["save_every_seconds", "labels", "encoding", "name_pattern", "split_names"]
    + [f"{name}_column" for name in ("image", "text", "class", "split", "group")]
)
_REMOVED_SETTINGS = ("muon_by_gate", "old_reader", "clip_format")


def _to_version_3(content: Content) -> None:
    """Format 3 holds every one of the task's settings, and no other."""
    content.setdefault("precision", None)
    content["paths_key"] = None
    settings = _ADDED_TO_EVERY_TASK | _ADDED_SETTINGS.get(content["task"], {}) | content["settings"]
    if settings.get("mirror") == "all_or_none":
        has_sides = any(re.search("(?i)left|right|clockwise", name) for name in content["model"]["class_names"])
        settings["mirror"] = "none" if has_sides else "by_class"
    if content["task"] == "cifar_crnn" and settings["mirror"] is None:  # it went by the names of the classes
        settings["mirror"] = True  # the model's own argument says what came of that
    _keep_old_reading(content, settings)
    content["data"]["examples"] = None  # `old_examples.py` finds them
    content["settings"] = {name: value for name, value in settings.items() if name not in _REMOVED_SETTINGS}


def _keep_old_reading(content: Content, settings: Content) -> None:
    """Says with today's flags what the first release's readers did."""
    if content["task"] == "video_pixel" and settings["old_reader"]:
        settings |= {"frame_number": "none"} if settings["dataset"] == "auto" else {"mirror": False}
    if settings.get("clip_format") == "plain" and (columns := content["model"].get("columns")):
        settings["columns"] = ",".join(columns)
    if settings.get("label_format") == "plain" and "serial numbers" in content["data"]["layout"]:
        settings["name_pattern"] = settings["name_pattern"] or r"(.+)_\d+(?: \(\d+\))?"


MIGRATIONS: list[Callable[[Content], None]] = [_to_version_2, _to_version_3]
FORMAT_VERSION = len(MIGRATIONS) + 1


def migrate(content: Content, version: int) -> None:
    """Changes `content`, which has format `version`, in place."""
    for migration in MIGRATIONS[version - 1 :]:
        migration(content)
