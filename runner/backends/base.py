"""What the frameworks share."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras

from ...data.stream import Example, ReadAhead, Stream, loader_threads


@dataclass(frozen=True)
class Gpu:
    description: str
    compute_capability: tuple[int, int] = (0, 0)  # NVIDIA's


class Replicas:
    """The copies of a model that train together. This is one copy, in one process."""

    count = 1
    is_chief = True  # whether this is the process that writes

    def __init__(self, has_gpu: bool) -> None:
        self.threads = loader_threads(has_gpu)

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Variables that are made in it are on every replica."""
        return contextlib.nullcontext()

    def training(self) -> contextlib.AbstractContextManager[Any]:
        """Surrounds all of a run's training."""
        return contextlib.nullcontext()

    def wait(self) -> None:
        """Returns once every process has called it."""

    def feed(self, make_stream: Callable[..., Stream]) -> Any:
        """What `fit` takes. `make_stream` may be given a `shard`."""
        return _Batches(make_stream(), self.threads)


class _Batches(keras.utils.PyDataset):
    def __init__(self, stream: Stream, threads: int) -> None:
        super().__init__()
        self._length = stream.length
        self._batch_at = ReadAhead(stream, threads)

    @property
    def num_batches(self) -> int | None:
        return self._length

    def __getitem__(self, index: int) -> Example:
        return self._batch_at(index)
