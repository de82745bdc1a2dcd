"""Stereo odometry without a filter: a pose by RANSAC for each pair of frames, chained together."""

import itertools

import numpy as np
import poselib


def with_poselib(points, pixels, K, threshold):
    """The rotation and the translation from the points' axes to the camera's, or None."""
    camera = {"model": "PINHOLE", "width": 0, "height": 0, "params": K[[0, 1, 0, 1], [0, 1, 2, 2]]}
    options = {"max_reproj_error": threshold, "min_iterations": 100, "max_iterations": 1000}
    pose, found = poselib.estimate_absolute_pose(pixels, points, camera, options)
    return pose.Rt if found["num_inliers"] > 3 else None


def is_stale(before, now):
    """Whether a quarter of the rows repeat a pixel exactly, even if their ids are wrong."""
    return np.isin(now[:, :2] @ [1, 1j], before[:, :2] @ [1, 1j]).sum() > len(now) / 4


def chained(frames, threshold, solve=with_poselib):
    """The left camera's positions, along its first axes. It coasts past unusable frames."""
    K, baseline = np.array(frames[0].sensor.K), frames[0].sensor.baseline
    poses, move = [np.eye(4)], np.eye(4)
    for last, frame in itertools.pairwise(frames):
        _, before, now = np.intersect1d(last.ids, frame.ids, return_indices=True)
        u, v, u_right = last.z[before].T
        ahead = u > u_right
        depths = K[0, 0] * baseline / (u - u_right)[ahead]
        points = depths[:, None] * np.c_[u, v, np.ones(len(u))][ahead] @ np.linalg.inv(K).T
        usable = len(points) > 4 and not is_stale(last.z[before], frame.z[now])
        found = solve(points, frame.z[now][ahead, :2], K, threshold) if usable else None
        if found is not None:
            move = np.linalg.inv(np.vstack([found, [0, 0, 0, 1]]))
        poses.append(poses[-1] @ move)
    return np.array(poses)[:, :3, 3]
