import dataclasses
import itertools
import threading

import numpy as np
import pytest
from backends import array
from hypothesis import given, settings
from hypothesis import strategies as st

from reprise.configs import CifarConfig
from reprise.data import stream
from reprise.data.images.augmentation import augment_images
from reprise.data.side_by_side import usable_cores
from reprise.data.stream import Examples, Shard, evaluation_stream, training_stream
from reprise.runner.backends import framework


def numbered(count, lengths=None):
    return Examples(
        count,
        lambda index, context: {"number": np.array(index), "noise": np.array(context.rng.random() if context else 0.0)},
        lengths,
    )


def take(batches, count=None):
    return [
        {name: array(values).tolist() for name, values in batch.items()} for batch in itertools.islice(batches, count)
    ]


@settings(max_examples=15)
@given(st.integers(1, 30), st.integers(1, 7), st.integers(0, 2**31 - 1), st.integers(0, 20), st.booleans())
def test_a_batch_depends_only_on_the_seed_and_its_step(count, batch_size, seed, start, by_length):
    examples = numbered(count, np.arange(count) % 5 if by_length else None)
    assert (
        take(training_stream(examples, batch_size, seed, start), 3)
        == take(training_stream(examples, batch_size, seed), start + 3)[start:]
    )


@pytest.mark.skipif(usable_cores() < 2, reason="tf.data has a thread for each core")
def test_threads_load_side_by_side_and_give_the_same_batches_in_the_same_order():
    examples = numbered(30, np.arange(30) % 5)
    expected = take(training_stream(examples, 4, 0), 20)
    overtaken = threading.Event()

    def load(index, context):
        """The second batch waits until a later one has been begun."""
        example = examples.load(index, context)
        if example["noise"] == expected[1]["noise"][0]:
            assert overtaken.wait(30)
        if example["noise"] in expected[2]["noise"]:
            overtaken.set()
        return example

    replicas = framework.choose_replicas(CifarConfig())
    replicas.threads = 4
    assert take(replicas.feed(lambda: training_stream(dataclasses.replace(examples, load=load), 4, 0)), 20) == expected


@pytest.mark.parametrize(("cores", "gpus", "threads"), [(2, 0, 1), (32, 0, 4), (8, 1, 4), (128, 4, 8)])
def test_loading_takes_only_cores_that_the_model_can_spare(cores, gpus, threads, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda process: range(cores), raising=False)
    assert stream.loader_threads(bool(gpus)) == threads


def test_it_starts_anywhere_at_once_and_reads_only_what_it_gives():
    loaded = []
    examples = Examples(100, lambda index, _: loaded.append(index) or {"number": np.array(index)})
    assert len(take(training_stream(examples, 4, 0, start=10**12), 1)) == 1
    assert len(loaded) < 40


def test_each_pass_has_every_example_in_a_new_order_with_new_noise():
    batches = take(training_stream(numbered(10), 4, 0), 6)
    first, second = ([number for batch in half for number in batch["number"]] for half in (batches[:3], batches[3:]))
    assert set(first) == set(second) == set(range(10))
    assert first != second
    assert len({noise for batch in batches for noise in batch["noise"]}) == 24


@settings(max_examples=10)
@given(st.integers(1, 20), st.integers(3, 8), st.integers(2, 3))
def test_workers_share_out_each_batch_and_evaluation_counts_every_example_once(count, batch_size, workers):
    def real(batches, name):
        return [
            value for batch in batches for value, weight in zip(batch[name], batch["weight"], strict=True) if weight
        ]

    shards = [Shard(range(worker, worker + 1), workers) for worker in range(workers)]
    parts = [take(training_stream(numbered(count), batch_size, 0, 5, shard), 1)[0] for shard in shards]
    assert real(parts, "noise") == take(training_stream(numbered(count), batch_size, 0, 5), 1)[0]["noise"]
    seen = [batch for shard in shards for batch in take(evaluation_stream(numbered(count), batch_size, shard))]
    assert sorted(real(seen, "number")) == list(range(count))


def test_a_whole_batch_is_augmented_with_each_examples_own_draws():
    def load(index, context):
        return {"own": context.rng.integers(0, [7, 7, 32, 1000, 5])}

    def augment(batch, uniform):
        return batch | {"at once": (uniform(5) * [7, 7, 32, 1000, 5]).astype(int)}

    for batch in take(
        training_stream(Examples(50, load, augment=augment), 20, 2**31 - 1, 123_456, Shard(range(1, 2), 2)), 3
    ):
        assert batch["at once"] == batch["own"]


def test_an_image_is_shifted_with_reflected_edges_and_a_square_is_greyed_out():
    image = np.arange(16, dtype=np.uint8).reshape(1, 4, 4, 1)
    view = augment_images({"image": image}, lambda count: np.array([[0.0, 0.9, 0.0, 0.5]]), shift=0.25, erase=0.5)
    assert view["image"][0, ..., 0].tolist() == [[5, 128, 128, 6], [1, 2, 3, 2], [5, 6, 7, 6], [9, 10, 11, 10]]
