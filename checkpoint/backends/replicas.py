"""Where this process stands among the replicas of a `tf.distribute` strategy."""

import numpy as np
import tensorflow as tf


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Whether this process is the one that writes."""
    return not has_peers(strategy) or strategy.extended.should_checkpoint


def has_peers(strategy: tf.distribute.Strategy) -> bool:
    over_workers = isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
    return over_workers and strategy.num_replicas_in_sync > len(strategy.extended.worker_devices)


def local_replicas(strategy: tf.distribute.Strategy) -> range:
    if not has_peers(strategy):
        return range(strategy.num_replicas_in_sync)
    ids = strategy.experimental_distribute_values_from_function(lambda context: context.replica_id_in_sync_group)
    first, *others = strategy.experimental_local_results(ids)
    return range(int(first), int(first) + 1 + len(others))


def gather(strategy: tf.distribute.Strategy, local: list[np.ndarray]) -> list[np.ndarray]:
    """From an array for each of this process's replicas, those of all replicas. Every worker must call it."""
    if not has_peers(strategy):
        return local
    rows = iter(local)
    spread = strategy.experimental_distribute_values_from_function(lambda _: tf.constant(next(rows)[None]))
    return list(strategy.gather(spread, axis=0).numpy())


def of_each_replica(strategy: tf.distribute.Strategy, value: int) -> list[int]:
    """What each replica's process holds for a number. Every worker must call it."""
    if not has_peers(strategy):
        return [value]
    return [int(row) for row in gather(strategy, [np.array(value)] * len(strategy.extended.worker_devices))]
