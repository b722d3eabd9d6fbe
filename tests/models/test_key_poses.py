import dataclasses
import tracemalloc

import keras
import numpy as np
import pytest
from backends import array, tensor

from reprise.data.motion.demo import GAITS, perform, stick_figure
from reprise.kinematics.locomotion import to_frames
from reprise.models import key_pose_chain
from reprise.models.key_pose_chain import fit_chain
from reprise.models.layers import strips
from reprise.models.motion_generator import MotionGenerator
from reprise.models.motion_pace import fit_tempos


def circle(period, frames=200, centre=0.0):
    angles = 2 * np.pi * np.arange(frames) / period
    return np.float32(np.stack([np.cos(angles) + centre, np.sin(angles)], axis=1))


def walk(chain, steps):
    rng = np.random.RandomState(0)
    visited = [0]
    for _ in range(steps):
        visited.append(rng.choice(chain.successors[visited[-1]]))
    return chain.targets[visited]


def test_the_chain_goes_round_a_cycle_at_the_clips_pace():
    clip = circle(23.7)
    x, y = walk(fit_chain([clip], [clip], 30, 4), 500).T
    turns = np.diff(np.unwrap(np.arctan2(y, x)))  # a few go back, from the clip's end to its beginning
    assert np.median(turns) == pytest.approx(4 * 2 * np.pi / 23.7, rel=0.05)
    assert np.mean(turns > 0) > 0.95


def test_a_long_class_is_sampled_and_keeps_its_pace(monkeypatch):
    monkeypatch.setattr(key_pose_chain, "MAX_VALUES", 30_000)
    clips = [circle(23.7, frames) for frames in (60_000, 2, 40_000)]
    tracemalloc.start()
    chain = fit_chain(clips, clips, 30, 4)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100_000 * 30 * 4 / 4  # a quarter of all frames' distances to the poses
    x, y = walk(chain, 500).T
    assert np.median(np.diff(np.unwrap(np.arctan2(y, x)))) == pytest.approx(4 * 2 * np.pi / 23.7, rel=0.05)


def test_the_pose_that_a_clip_ends_in_is_no_trap():
    clip = np.vstack([circle(23.7), np.full((50, 2), 1.5, np.float32)])
    at_rest = walk(fit_chain([clip], [clip], 30, 4), 5000)[:, 1] > 1.2
    assert 0 < at_rest.mean() < 0.3


def test_a_walk_does_not_idle_through_a_long_slow_stretch():
    angles = np.cumsum(np.repeat([0.25, 0.02, 0.25], [300, 300, 300]))
    clip = np.float32(np.stack([np.cos(angles), np.sin(angles), np.gradient(angles) * 5], axis=1))
    assert np.mean(walk(fit_chain([clip], [clip], 100, 4), 5000)[:, 2] < 0.5) < 0.1  # a third of the clip


@pytest.mark.parametrize("frames", [1, 3, 40])
def test_a_short_or_still_clip_gives_as_many_poses_as_were_asked_for(frames):
    clip = np.ones((frames, 2), np.float32)
    chain = fit_chain([clip], [clip], 5, 4)
    assert chain.targets.tolist() == [[1, 1]] * 5
    assert not chain.successors.any()


@pytest.fixture(scope="module")
def model():
    keras.utils.set_random_seed(0)
    made = MotionGenerator(["slow", "fast"], 2, None, None, 1, 30, 4, 1, 0.0, 6, True, key_poses=[40, 40])
    made.adapt([circle(61.3), circle(30.7, centre=5)], [0, 1])
    made.pull.assign(np.ones(2))
    return made


def test_key_poses_are_the_same_when_frames_are_taken_a_few_at_a_time(model, monkeypatch):
    monkeypatch.setattr(strips, "STRIP_VALUES", 50)
    again = MotionGenerator.from_config(model.get_config())
    again.adapt([circle(61.3), circle(30.7, centre=5)], [0, 1])
    for name, weight in model.steering.key_poses.stored_weights().items():
        np.testing.assert_array_equal(again.steering.key_poses.stored_weights()[name], weight)


def turning_rate(take):
    x, y = (take - take.mean(axis=0)).T
    return np.diff(np.unwrap(np.arctan2(y, x))).mean()


def test_even_an_untrained_take_keeps_to_its_class_and_only_temperature_zero_comes_to_rest(model):
    take = model.generate([("slow", 500), ("fast", 500)], 1000, temperature=0.1)
    for part, period, centre in ((take[200:500], 61.3, 0), (take[700:], 30.7, 5)):
        assert turning_rate(part) == pytest.approx(2 * np.pi / period, rel=0.15)
        assert part[:, 0].mean() == pytest.approx(centre, abs=0.2)
    assert np.ptp(model.generate("fast", 100, temperature=0)[50:], axis=0).max() < 1e-3


def test_a_blend_draws_key_poses_by_its_shares(model):
    noise = np.float32(np.random.RandomState(0).randn(4000, 2))
    drawn = model.steering.key_poses.draw_next(
        *map(tensor, (np.zeros((4000, 4), np.float32), np.float32([[0.7, 0.3]] * 4000), noise))
    )
    assert np.mean(array(drawn) < 40) == pytest.approx(0.7, abs=0.03)


def test_training_heads_for_the_key_poses_nearest_to_the_true_future(model):
    frames = circle(30.7, centre=5)[None, 7:19]
    batch = {"frames": tensor(frames), "label": tensor([1]), "steered": tensor([1.0])}
    goals = model.steering.true_goals(batch, model.free_steps, model.keys)
    assert [int(goal.clock[0]) for goal in goals] == [2, 3, 0, 1, 2, 3]
    poses = (
        model.steering.key_poses.targets.numpy()[[int(goal.index[0]) for goal in goals], :2]
        + model.class_means.numpy()[1]
    )
    np.testing.assert_allclose(poses, frames[0, [7, 7, 11, 11, 11, 11]], atol=0.2)


def test_only_a_class_whose_takes_are_slower_than_its_clips_is_hurried():
    figure = stick_figure()
    frames = to_frames(figure.to_poses(perform(GAITS["walk"], 8, np.random.RandomState(0))), 1, figure.size)
    skeleton = dataclasses.asdict(figure)
    more = {"key_poses": [60, 60], "joint_inputs": True, "paced": True}
    model = MotionGenerator(["a", "b"], frames.shape[1], None, skeleton, 1, 30, 4, 1, 0.0, 6, False, **more)
    model.adapt([frames, frames], [0, 1])
    model.pull.assign(np.ones(model.width))

    def knee_speed(name):
        return np.abs(np.diff(model.generate(name, 400)[:, 16])).mean()

    before = [knee_speed(name) for name in "ab"]
    fit_tempos(model, [frames[::3], np.repeat(frames, 2, axis=0)], [0, 1])
    assert model.tempos.numpy().tolist() == [1.5, 1]
    assert knee_speed("a") > 1.25 * before[0]
    assert knee_speed("b") == before[1]
