"""Gives a run one seed for all its launches, and makes every library repeat itself."""

import contextlib
import json
import os
import random
import secrets
from pathlib import Path
from typing import Any

from ..checkpoint.store import CheckpointStore
from ..core.errors import UserError
from ..core.lock import wait_for_lock
from ..core.storage import PlaceName, locate
from .imports import when_imported

NOTE = "seed.json"
SEEDS = 2**31 - 1  # TensorFlow takes any seed modulo this


def seed_of_run(run_dir: PlaceName, given: int | None) -> int:
    """The one that is stored there. A new run stores the given one, or draws one."""
    if given is not None and not 0 <= given < SEEDS:
        raise UserError(f"Expected a seed from 0 to {SEEDS - 1}; received {given}.")
    store, place = CheckpointStore(run_dir), locate(run_dir)
    # Workers that start together must agree.
    with wait_for_lock(place / ".seed.lock") if isinstance(place, Path) else contextlib.nullcontext():
        if (content := store.read_note(NOTE)) is None:
            content = json.dumps({"seed": secrets.randbelow(SEEDS) if given is None else given}).encode()
            store.write_note(NOTE, content)
            store.release()
    try:
        seed = int(json.loads(content)["seed"])
    except (ValueError, LookupError, TypeError):
        raise UserError(f"{NOTE} in {store.folder} is damaged. Delete it, and give the run's seed.") from None
    if given not in (None, seed):
        raise UserError(f"The run in {store.folder} has the seed {seed}, not {given}. Give another run its own folder.")
    return seed


def seed_everything(seed: int) -> None:
    """As `keras.utils.set_random_seed` does, but each library at its import, so that the script's own seeds prevail."""
    random.seed(seed)
    when_imported("numpy.random", lambda module: _seed_numpy(module, seed))
    when_imported("tensorflow", lambda tf: tf.random.set_seed(seed))
    when_imported("torch", lambda torch: torch.manual_seed(seed))


def use_deterministic_kernels() -> None:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # which PyTorch asks for
    when_imported("tensorflow", lambda tf: tf.config.experimental.enable_op_determinism())
    when_imported("torch", lambda torch: torch.use_deterministic_algorithms(True, warn_only=True))
    when_imported("jax", lambda _: _add_xla_flag("--xla_gpu_deterministic_ops=true"))


def _seed_numpy(module: Any, seed: int) -> None:
    """`default_rng()` too. A forked worker takes from the system again, or all workers would draw alike."""
    module.seed(seed)
    module.bit_generator.randbits = random.Random(seed).getrandbits
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: setattr(module.bit_generator, "randbits", secrets.randbits))


def _add_xla_flag(flag: str) -> None:
    if flag.partition("=")[0] not in (flags := os.environ.get("XLA_FLAGS", "")):
        os.environ["XLA_FLAGS"] = f"{flags} {flag}".strip()
