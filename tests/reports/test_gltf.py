import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from reprise.data.motion.demo import stick_figure
from reprise.reports.gltf import encode_glb, usual_unit

FIGURE = stick_figure()


def read_glb(content):
    """Its description, and each accessor's rows."""
    length = int.from_bytes(content[12:16], "little")
    file = json.loads(content[20 : 20 + length])
    arrays = []
    for accessor in file["accessors"]:
        view = file["bufferViews"][accessor["bufferView"]]
        data = content[28 + length + view["byteOffset"] :][: view["byteLength"]]
        dtype = {5126: "<f4", 5123: "<u2"}[accessor["componentType"]]
        arrays.append(np.frombuffer(data, dtype).reshape(accessor["count"], -1).copy())
    return file, arrays


@pytest.mark.parametrize("up", [1, 2])
def test_the_joints_and_the_skin_move_as_the_take_does_in_metres_with_y_up(up):
    poses = FIGURE.to_poses(np.random.RandomState(0).uniform(-180, 180, (5, FIGURE.num_channels)))
    file, arrays = read_glb(encode_glb(FIGURE, poses, up, 20, 0.01, "walk"))
    (animation,), (skin,) = file["animations"], file["skins"]
    tracks = {
        (channel["target"]["node"], channel["target"]["path"]): arrays[
            animation["samplers"][channel["sampler"]]["output"]
        ]
        for channel in animation["channels"]
    }
    np.testing.assert_allclose(arrays[animation["samplers"][0]["input"]][:, 0], np.arange(5) / 20)
    matrices = np.tile(np.eye(4), (len(FIGURE.names), 5, 1, 1))
    for joint in skin["joints"]:
        matrices[joint, :, :3, :3] = Rotation.from_quat(tracks[joint, "rotation"]).as_matrix()
        matrices[joint, :, :3, 3] = tracks.get((joint, "translation"), file["nodes"][joint]["translation"])
    for joint in skin["joints"]:
        for child in file["nodes"][joint].get("children", []):
            matrices[child] = matrices[joint] @ matrices[child]
    expected = FIGURE.positions(poses, with_ends=True) / 100
    if up == 2:
        expected = expected[..., [0, 2, 1]] * [1, 1, -1]
    np.testing.assert_allclose(matrices[..., :3, 3].swapaxes(0, 1), expected[:, : len(matrices)], atol=1e-5)

    attributes = {name: arrays[at] for name, at in file["meshes"][0]["primitives"][0]["attributes"].items()}
    skinning = matrices[:, -1] @ arrays[skin["inverseBindMatrices"]].reshape(-1, 4, 4).swapaxes(1, 2)
    corners = np.einsum(
        "vij,vj->vi", skinning[attributes["JOINTS_0"][:, 0]], np.insert(attributes["POSITION"], 3, 1, 1)
    )
    assert np.linalg.norm(expected[-1, :, None] - corners[:, :3], axis=-1).min(axis=1).max() < 1e-5
    assert np.linalg.det(attributes["POSITION"][:24].reshape(-1, 3, 3)).sum() > 0  # the faces look outwards


@pytest.mark.parametrize(("scale", "unit"), [(1, 0.01), (0.01, 1), (0.1, 1.7 / 16.6)])
def test_a_figure_keeps_a_human_height_in_metres_or_centimetres_and_else_gets_one(scale, unit):
    assert usual_unit(stick_figure(scale)) == pytest.approx(unit)
