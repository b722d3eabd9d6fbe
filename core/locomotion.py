"""The released name of `reprise.kinematics.locomotion`, for programs that drive an exported motion model."""

from ..kinematics.locomotion import ROOT_FEATURES, from_frames, heading, to_frames

__all__ = ["ROOT_FEATURES", "from_frames", "heading", "to_frames"]
