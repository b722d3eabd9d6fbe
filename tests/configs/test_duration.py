from datetime import timedelta

import pytest

from reprise.configs import CifarConfig
from reprise.core.errors import UserError


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        (90, 90),
        ("0.5", 0.5),
        ("45s", 45),
        ("90m", 5_400),
        ("90min", 5_400),
        ("1.5H", 5_400),
        ("1h30m", 5_400),
        ("2d 1h 1s", 176_401),
        ("36:00:30", 129_630),
        ("1-12:01:00", 129_660),
        (timedelta(days=1, seconds=1), 86_401),
    ],
)
def test_a_time_is_read_as_seconds(given, seconds):
    config = CifarConfig(time_limit=given, save_every_seconds=given)
    assert (config.time_limit, config.save_every_seconds) == (seconds, seconds)


@pytest.mark.parametrize("given", ["", "h", "1h30", "30m1h", "5ms", "1:30", "1-12", "1:75:00", "-1h", "-5", "0", "inf"])
def test_a_time_that_is_none_or_could_be_misread_is_refused(given):
    with pytest.raises(UserError, match="--time_limit must be"):
        CifarConfig(time_limit=given)
