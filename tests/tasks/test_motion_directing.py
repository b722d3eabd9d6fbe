from pathlib import Path

import keras
import numpy as np
import pygltflib
import pytest
from PIL import Image
from samples import write

import reprise.models  # noqa: F401
from reprise.core.errors import UserError
from reprise.data.motion.bvh import read_bvh


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_model_is_steered_led_along_a_path_and_looped(version, stored):
    stored("motion_rnn", version)
    model = keras.saving.load_model("run/best.keras")
    fps = round(model.fps)
    stick = np.repeat([[1, 0], [0, -2]], 4 * fps, axis=0)
    ground = model.generate("walk", 8 * fps, direction=stick, speed=110)[:, [0, 2]]
    for end, velocity in ((4 * fps, [110, 0]), (8 * fps, [0, -110])):
        np.testing.assert_allclose((ground[end - 1] - ground[end - 1 - 2 * fps]) / 2, velocity, atol=10)
    free = model.generate("walk", 8 * fps)
    np.testing.assert_array_equal(model.generate("walk", 8 * fps, direction=(0, 0)), free)

    slowing = model.generate("walk", 2 * fps, context=free, speed=20, pin_feet=False)
    steps = np.linalg.norm(np.diff(np.vstack([free[-2:], slowing])[:, [0, 2]], axis=0), axis=1)
    assert steps[1] == pytest.approx(steps[0], rel=0.2)
    assert steps[-1] < steps[0] / 2

    path = [[100, 0], [100, 200], [300, 200]]
    take = model.generate([("walk", fps), ("run", 1)], path=path)
    np.testing.assert_allclose(take[[0, -1]][:, [0, 2]], [path[0], path[-1]], atol=1e-6)

    loop = model.generate("walk", 3 * fps, loop=True, in_place=True)
    joints = model.skeleton.positions(model.skeleton.to_poses(loop))
    changes = np.linalg.norm(np.roll(joints, -1, axis=0) - joints, axis=-1).mean(axis=1)
    assert abs(len(loop) - 3 * fps) <= 0.75 * fps
    assert changes[-1] <= changes[:-1].max()
    x, _, z = model.generate("walk", 3 * fps, loop=True, direction=(-1, 0))[-1, :3]
    assert -x > 5 * abs(z)

    for arguments, message in [
        ({"path": [[1, 2], [1, 2]]}, "two different points"),
        ({"path": [[0, 0], [0, 1e9]]}, "over the limit"),
        ({"path": path, "speed": 0}, "hardly travels"),
        ({"path": path, "loop": True}, "one of the two"),
        ({"path": path, "direction": (1, 0)}, "sets the direction"),
        ({"direction": (1, np.nan)}, "finite x and z"),
        ({"speed": -1}, "0 or more"),
        ({"in_place": True}, "Only a loop"),
        ({"loop": True, "context": free}, "cannot continue"),
    ]:
        with pytest.raises(UserError, match=message):
            model.generate("walk", 8 * fps, **arguments)


def test_a_path_file_gives_a_take_that_ends_there_and_the_log_tells_its_rounding(trained, cli, log):
    trained("motion_rnn")
    write("path.csv", "z,x\n0,0\n150,0\n150,120\n")
    flags = ["--run_dir=run", "--mode=predict", "--motion=walk@0.5s,run", "--path=path.csv"]
    assert cli(*flags, "--output=take.bvh").out.split()[-2:] == ["take.bvh", "take.gif"]
    np.testing.assert_allclose(read_bvh(Path("take.bvh")).rows[-1, [0, 2]], [120, 150], atol=1e-3)
    assert any("rounded by up to" in line for line in log.lines)
    assert Image.open("take.gif").size == (480, 480)
    assert "leave --frames out" in cli(*flags, "--frames=9", status=2).err
    write("path.csv", "1,2,3,4\n5,6,7,8\n")
    assert "x,z or x,y,z" in cli(*flags, status=2).err


def test_a_loop_as_gltf_ends_on_its_first_pose(trained, cli):
    trained("motion_rnn")
    cli("--run_dir=run", "--mode=predict", "--motion=run", "--frames=12", "--loop", "--in_place", "--output=take.glb")
    file = pygltflib.GLTF2.load("take.glb")
    (animation,) = file.animations
    view = file.bufferViews[file.accessors[animation.samplers[0].output].bufferView]
    root = np.frombuffer(file.binary_blob(), "<f4", view.byteLength // 4, view.byteOffset).reshape(-1, 3)
    assert animation.name == "run"
    np.testing.assert_array_equal(root[-1], root[0])
    assert 0.6 < root[:, 1].mean() < 1.3
    assert not Path("take.bvh").exists()
