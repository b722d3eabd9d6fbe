import keras
import numpy as np
import pytest
from backends import array, needs_tensorflow, tensor, tf, value_and_gradient
from keras import ops

from reprise.data.motion.clips import MotionClip
from reprise.data.motion.demo import stick_figure
from reprise.data.motion.windows import motion_examples
from reprise.kinematics.locomotion import from_frames
from reprise.models.layers.kinematics import joint_positions, rig_positions
from reprise.models.motion_generator import MotionGenerator
from reprise.models.motion_schedule import class_schedule
from reprise.models.motion_statistics import motion_statistics
from reprise.reports.motion_errors import horizon_errors

RNG = np.random.RandomState(0)
TABLE = np.hstack([RNG.randn(40, 2).cumsum(axis=0), np.full((40, 1), 7)]).astype(np.float32)  # the last never moves


@pytest.fixture(scope="module")
def model():
    keras.utils.set_random_seed(0)
    made = MotionGenerator(["a", "b"], 3, None, None, 1, 30, 4, 2, 0.0, 3, True)
    made.adapt([TABLE, TABLE + np.float32([5, 0, 0])], [0, 1])
    made.head.kernel.assign(RNG.randn(4, 6) / 4)
    return made


def test_joint_positions_match_numpys():
    figure = stick_figure()
    frames = RNG.randn(2, 3, 82).astype(np.float32)
    expected = figure.positions(from_frames(frames, 1, 1.0))
    inputs = frames[..., 4:], frames[..., 2].cumsum(axis=1), np.float32([figure.offsets] * 2)
    got = joint_positions(*map(tensor, inputs), figure.parents, 1)
    np.testing.assert_allclose(got, expected - expected[..., :1, :], atol=1e-3)
    frames[..., :4] = 0
    got = rig_positions(tensor(frames[0, :, 4:]), np.float32(figure.offsets), figure.parents)
    np.testing.assert_allclose(got, figure.positions(from_frames(frames[0], 1, 1.0)).reshape(3, -1), atol=1e-3)


def test_a_short_clip_is_used_and_its_padding_counts_for_nothing(model):
    example = motion_examples([MotionClip(TABLE[:4], 1, "a", "")], [0], 1, 8, 5, False).load(0, None)
    batch = {name: tensor(value[None]) for name, value in example.items()} | {"weight": ops.ones(1)}
    spoiled = batch | {
        name: ops.concatenate([batch[name][:, :4], batch[name][:, 4:] + 9], 1) for name in ("frames", "context")
    }

    def weighted(scores):
        return [
            array(scores.weights),
            array(scores.losses * scores.weights),
            array(ops.multiply(*scores.metrics["error"])),
        ]

    clean, other = (weighted(model.score(one, False)) for one in (batch, spoiled))
    assert clean[0].tolist() == [[1, 1, 1, 0, 0, 0, 0]]
    np.testing.assert_allclose(clean, other, atol=1e-6)


def test_generation_is_the_network_that_is_trained(model):
    first = model.generate("b", 1, temperature=0, context=TABLE[:6])
    classes = tensor([[0.0, 1.0]])
    features, _ = model(TABLE[None, :6], classes)
    trained = model.predict_frame(features[:, -1], tensor(TABLE[5:6]), tensor(TABLE[5:6] - TABLE[4]), classes).frame
    np.testing.assert_allclose(first, array(trained), atol=1e-5)


def test_seeds_give_takes_that_differ_unless_the_temperature_is_zero(model):
    warm, cold = ([model.generate("a", 50, heat, seed) for seed in (1, 2)] for heat in (1, 0))
    assert np.abs(warm[0] - warm[1]).max() > 0.5
    np.testing.assert_array_equal(*cold)
    np.testing.assert_array_equal(warm[0], model.generate({"a": 2}, 50, 1, 1))
    assert (warm[0][:, 2] == 7).all()


def test_a_sequence_is_its_first_motion_until_the_change_and_then_eases_into_the_next(model):
    take = model.generate([("a", 20), ("b", 30)], 50)
    first_alone = model.generate("a", 50)
    np.testing.assert_allclose(take[:20], first_alone[:20], atol=1e-5)
    assert np.abs(take - first_alone)[35:].max() > 0.1
    shares = class_schedule("ab", [("a", 20), ("b", 5), ({"a": 1, "b": 3}, 1)], 50, fps=30)
    np.testing.assert_allclose(shares[[19, -1]], [[1, 0], [0.25, 0.75]])
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert np.abs(np.diff(shares, axis=0)).max() < 0.15
    with pytest.raises(ValueError, match="begin within 20"):
        model.generate([("a", 20), ("b", 30)], 20)


def test_both_errors_use_the_same_windows_and_an_unreached_horizon_is_null(model):
    ramp = np.arange(21, dtype=np.float32)[:, None] * np.float32([1, 2, 0])
    report = horizon_errors(model, [MotionClip(ramp, 1, "a", "")])
    assert (report["examples"], report["error_25frames"], report["zero_velocity_25frames"]) == (2, None, None)
    assert report["zero_velocity_8frames"] == 8
    assert report["by_column"]["2"]["zero_velocity_4frames"] == 8
    assert report["by_class"]["a"]["error_10frames"] == pytest.approx(
        np.abs(model.generate("a", 10, 0, context=ramp[:10])[-1] - ramp[19]).mean()
    )


def test_a_large_skeleton_has_the_same_positions_and_gradients_by_doubling(monkeypatch):
    figure = stick_figure()
    rotations = np.float32(RNG.randn(2, 3, 78))
    offsets = tensor(np.float32([figure.offsets, stick_figure(2).offsets]))

    def positions_and_gradient():
        return value_and_gradient(
            lambda x: 50 * ops.sin(joint_positions(x, ops.ones([2, 3]), offsets, figure.parents, 1) / 50), rotations
        )

    expected = positions_and_gradient()
    monkeypatch.setattr("reprise.models.layers.kinematics.MAX_UNROLLED_JOINTS", 1)
    for found, wanted in zip(positions_and_gradient(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5 * np.abs(wanted).max())


@needs_tensorflow
def test_the_graph_of_a_large_skeleton_grows_with_its_depth_and_not_its_joints():
    def operations(joints):
        parents = [-1, *(joint % 4 and joint for joint in range(joints - 1))]  # chains of four on the root
        specs = [tf.TensorSpec(shape) for shape in ([1, 2, 6 * joints], [1, 2], [1, joints, 3])]
        function = tf.function(lambda *tensors: joint_positions(*tensors, parents, 1), autograph=False)
        return len(function.get_concrete_function(*specs).graph.get_operations())

    assert operations(1000) == operations(100)


@pytest.mark.parametrize("rank", [None, 50, 1000])
def test_noise_is_correlated_as_the_accelerations_are(rank):
    x, y = np.random.RandomState(0).randn(2, 500)
    clip = np.stack([x, -3 * x, y], axis=1).astype(np.float32)
    mixing = motion_statistics([clip], [0], 1, False, rank).noise_mixing
    assert mixing.shape == (rank or 3, 3)
    np.testing.assert_allclose(mixing.T @ mixing, [[1, -1, 0], [-1, 1, 0], [0, 0, 1]], atol=0.3 if rank == 50 else 0.1)


def test_a_table_loops_and_cannot_be_steered(model):
    loop = model.generate([("a", 30), ("b", 30)], 60, loop=True)
    steps = np.linalg.norm(np.roll(loop, -1, axis=0) - loop, axis=1)
    assert 45 <= len(loop) <= 75
    assert steps[-1] <= steps[:-1].max()
    for arguments in ({"speed": 1}, {"direction": (1, 0)}, {"path": [[0, 0], [1, 1]]}):
        with pytest.raises(ValueError, match="number tables"):
            model.generate("a", **arguments)
