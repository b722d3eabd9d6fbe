"""How much of `--time_limit` is left for training."""

from ..checkpoint.schedule import seconds_until
from ..configs.base import Config

# Kept for what follows the last step: its preview, `model.keras` and the uploads. `Resume` keeps time for its own save.
RESERVED_SHARE = 0.05
MAX_RESERVED_SECONDS = 120.0


def seconds_for_training(config: Config, started_at: float) -> float | None:
    """From now on, or None without a limit. `started_at` is when the command began, by `time.monotonic`."""
    if config.time_limit is None:
        return None
    reserve = min(RESERVED_SHARE * config.time_limit, MAX_RESERVED_SECONDS)
    return seconds_until(started_at + config.time_limit - reserve)
