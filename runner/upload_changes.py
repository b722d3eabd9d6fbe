"""The callback that keeps a bucket up with the run's working copy."""

from typing import Any

import keras

from .working_copy import WorkingCopy


class UploadChanges(keras.callbacks.Callback):
    """Goes after the callbacks that write into the run's folder, and before `Resume`.

    So a checkpoint never reaches the bucket ahead of the `config.json`, metrics and samples of its epoch.
    """

    def __init__(self, copy: WorkingCopy) -> None:
        super().__init__()
        self.copy = copy

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        self.copy.check_claim()  # or `Resume` would take the checkpoints back from a newer process
        self.copy.upload_changes()

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        self.copy.upload_changes()

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        self.copy.upload_changes()
