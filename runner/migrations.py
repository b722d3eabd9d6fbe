"""Brings a `config.json` of an older format up to the newest, in memory. The rest of the code knows only that.

To rename a setting or an entry, or to change what one means, append a function to `MIGRATIONS`, which raises the
format's version. A new setting needs no migration: it declares its value `in_old_runs`. The model's arguments have a
version of their own, and come up through `models/migrations.py` as those in `.keras` files do.
"""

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


MIGRATIONS: list[Callable[[Content], None]] = [_to_version_2]
FORMAT_VERSION = len(MIGRATIONS) + 1


def migrate(content: Content, version: int) -> None:
    """Changes `content`, which has format `version`, in place."""
    for migration in MIGRATIONS[version - 1 :]:
        migration(content)
