import copy
import pickle
from dataclasses import FrozenInstanceError, replace

import pytest

from reprise.configs import CONFIGS, CifarConfig, MotionConfig


@pytest.mark.parametrize("config_class", CONFIGS.values())
def test_replacing_the_preset_or_the_data_set_brings_its_values(config_class):
    for preset in config_class.presets:
        assert replace(config_class(seed=3), preset=preset) == config_class(seed=3, preset=preset)
        assert replace(config_class(preset=preset), preset="default") == config_class()
    assert replace(config_class(), dataset="demo") == config_class(dataset="demo")


def test_a_given_value_outlasts_a_new_preset_even_if_it_equals_the_old_default():
    usual = CifarConfig().batch_size
    assert CifarConfig(preset="large").batch_size != usual
    assert replace(CifarConfig(batch_size=usual), preset="large").batch_size == usual
    assert replace(CifarConfig(), batch_size=usual, preset="large").batch_size == usual
    assert replace(replace(CifarConfig(), batch_size=usual), preset="large").batch_size == usual


def test_a_derived_setting_is_derived_anew():
    assert replace(MotionConfig(), seq_length=8).free_steps == 4


def test_a_config_can_be_copied_pickled_and_rebuilt():
    config = CifarConfig(preset="large", epochs=2)
    for twin in (copy.deepcopy(config), pickle.loads(pickle.dumps(config))):
        assert twin == config
        assert twin.given == {"preset": "large", "epochs": 2}
    assert CifarConfig(**vars(config)) == config


def test_a_setting_cannot_be_assigned_or_misspelt():
    with pytest.raises(FrozenInstanceError):
        CifarConfig().epochs = 3
    with pytest.raises(TypeError, match="no setting epoch"):
        CifarConfig(epoch=3)
