import numpy as np
import pytest

from reprise.kinematics.skeleton import Skeleton


@pytest.mark.parametrize("order", ["XYZ", "XZY", "YXZ", "YZX", "ZXY", "ZYX"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_joint_that_bends_far_on_its_middle_axis_keeps_its_angles(order, sign):
    skeleton = Skeleton(["knee"], [-1], [[0, 0, 0]], [[f"{axis}rotation" for axis in order]], [None])
    bend = sign * np.concatenate([np.arange(1, 400, 7), np.arange(400, 0, -7)])
    rows = np.stack([10 * np.sin(bend / 50), bend, np.full(len(bend), -20)], axis=1)
    np.testing.assert_allclose(skeleton.to_rows(skeleton.to_poses(rows)), rows, atol=0.01)
    np.testing.assert_allclose(skeleton.to_rows(skeleton.to_poses(rows[:1])), rows[:1], atol=0.01)
