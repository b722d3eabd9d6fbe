"""Writes a take as binary glTF 2.0: the skeleton, a figure of one spindle a bone, and the animation."""

import numpy as np
import pygltflib as gltf

from ..kinematics.skeleton import Skeleton, unpack_poses
from ..kinematics.up_axis import turn_upright

HUMAN_HEIGHTS = (1.0, 2.5)  # metres
USUAL_HEIGHT = 1.7
MAX_RADIUS = 0.05  # of a spindle, in skeleton sizes
SPINDLE_FACES = np.array([[[0, 2 + (k + 1) % 4, 2 + k], [1, 2 + k, 2 + (k + 1) % 4]] for k in range(4)]).reshape(-1, 3)
SHAPES = {(): gltf.SCALAR, (3,): gltf.VEC3, (4,): gltf.VEC4, (4, 4): gltf.MAT4}


def usual_unit(skeleton: Skeleton) -> float:
    """BVH names no unit. It is taken for 1 m or 1 cm if the figure is then of a human's height; else that is 1.7 m."""
    height = float(np.ptp(_rest_points(skeleton), axis=0).max()) or 1.0
    low, high = HUMAN_HEIGHTS
    return next((unit for unit in (1.0, 0.01) if low <= unit * height <= high), USUAL_HEIGHT / height)


def encode_glb(skeleton: Skeleton, poses: np.ndarray, up: int, fps: float, unit: float, name: str) -> bytes:
    """In metres, with y up. `unit` is the metres in one of the skeleton's, and `name` is the animation's."""
    from scipy.spatial.transform import Rotation

    upright = turn_upright(up, 1)
    to_metres = unit * upright.T
    joints = len(skeleton.names)
    points = _rest_points(skeleton) @ to_metres
    points[:, 1] -= points[:, 1].min()  # at rest, it stands on the ground
    file = gltf.GLTF2(asset=gltf.Asset(generator="Reprise"), scene=0, scenes=[gltf.Scene(nodes=[0, joints])])
    blob = bytearray()

    def add(values: np.ndarray, target: int | None = None, bounded: bool = False) -> int:
        """Stores an array, and returns its accessor."""
        is_float = values.dtype.kind == "f"
        values = values.astype("<f4" if is_float else "<u2")
        view = gltf.BufferView(buffer=0, byteOffset=len(blob), byteLength=values.nbytes, target=target)
        accessor = gltf.Accessor(
            bufferView=len(file.bufferViews),
            componentType=gltf.FLOAT if is_float else gltf.UNSIGNED_SHORT,
            count=len(values),
            type=SHAPES[values.shape[1:]],
        )
        if bounded:
            accessor.min, accessor.max = (np.atleast_1d(end(values, axis=0)).tolist() for end in (np.min, np.max))
        blob.extend(values.tobytes())
        file.bufferViews.append(view)
        file.accessors.append(accessor)
        return len(file.accessors) - 1

    for joint, parent in enumerate(skeleton.parents):
        offset = points[joint] - points[parent] if joint else points[0]
        node = gltf.Node(name=skeleton.names[joint], translation=offset.tolist(), children=skeleton.children[joint])
        file.nodes.append(node)

    vertices, owners = _spindles(points, skeleton.point_parents, MAX_RADIUS * skeleton.size * unit)
    first_only = np.array([1, 0, 0, 0])  # of the four joints that may move a vertex
    attributes = gltf.Attributes(
        POSITION=add(vertices, gltf.ARRAY_BUFFER, bounded=True),
        JOINTS_0=add(np.outer(owners, first_only), gltf.ARRAY_BUFFER),
        WEIGHTS_0=add(np.outer(np.ones(len(owners)), first_only), gltf.ARRAY_BUFFER),
    )
    surface = gltf.PbrMetallicRoughness(baseColorFactor=[0.8, 0.6, 0.35, 1.0], metallicFactor=0.0)
    file.materials.append(gltf.Material(pbrMetallicRoughness=surface))
    file.meshes.append(gltf.Mesh(primitives=[gltf.Primitive(attributes=attributes, material=0)]))
    unbinding = np.tile(np.eye(4), (joints, 1, 1))
    unbinding[:, 3, :3] = -points[:joints]  # glTF stores a matrix column by column
    file.skins.append(gltf.Skin(joints=list(range(joints)), skeleton=0, inverseBindMatrices=add(unbinding)))
    file.nodes.append(gltf.Node(name="Figure", mesh=0, skin=0))

    root, rotations = unpack_poses(poses)
    tracks = [(0, gltf.TRANSLATION, root @ to_metres)]
    for joint in range(joints):
        quaternions = Rotation.from_matrix(upright @ rotations[:, joint] @ upright.T).as_quat()
        tracks.append((joint, gltf.ROTATION, _without_sign_flips(quaternions)))
    times = add(np.arange(len(poses)) / fps, bounded=True)
    animation = gltf.Animation(name=name)
    for number, (joint, kind, values) in enumerate(tracks):
        animation.samplers.append(gltf.AnimationSampler(input=times, output=add(values)))
        target = gltf.AnimationChannelTarget(node=joint, path=kind)
        animation.channels.append(gltf.AnimationChannel(sampler=number, target=target))
    file.animations.append(animation)

    file.buffers.append(gltf.Buffer(byteLength=len(blob)))
    file.set_binary_blob(bytes(blob))
    return b"".join(file.save_to_bytes())


def _rest_points(skeleton: Skeleton) -> np.ndarray:
    """The joints and then the End Sites."""
    ends = [skeleton.rest_positions[joint] + end for joint, end in enumerate(skeleton.ends) if end]
    return np.vstack([skeleton.rest_positions, *ends])


def _spindles(points: np.ndarray, parents: list[int], max_radius: float) -> tuple[np.ndarray, np.ndarray]:
    """The corners of each bone's triangles, and the joint that moves each corner."""
    bones = [(parent, end) for parent, end in zip(parents[1:], points[1:], strict=True) if any(end != points[parent])]
    bones = bones or [(0, points[0] + [0, 4 * max_radius, 0])]  # a lone joint
    corners = []
    for parent, end in bones:
        bone = end - points[parent]
        _, one, other = np.linalg.svd(bone[None])[2]  # at right angles to the bone
        other *= np.sign(np.cross(one, other) @ bone)
        radius = min(0.2 * float(np.linalg.norm(bone)), max_radius)
        waist = points[parent] + bone / 4 + radius * np.array([one, other, -one, -other])
        corners.append(np.vstack([points[parent], end, waist])[SPINDLE_FACES.ravel()])
    return np.concatenate(corners), np.repeat([parent for parent, _ in bones], SPINDLE_FACES.size)


def _without_sign_flips(quaternions: np.ndarray) -> np.ndarray:
    """A quaternion and its negative are one rotation, but some players go the long way from one to the other."""
    flips = np.cumsum(np.sum(quaternions[1:] * quaternions[:-1], axis=1) < 0)
    return quaternions * (-1) ** np.append(0, flips)[:, None]
