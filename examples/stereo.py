"""From rectified stereo images to a trajectory, with OpenCV's KLT tracker.

usage: python examples/stereo.py [FOLDER]

The folder is laid out as a sequence of KITTI's odometry benchmark: image_0/ (left), image_1/
(right), times.txt and calib.txt. Without one, this renders a short drive, and draws stereo.png.
It needs: pip install opencv-python-headless poselib
"""

import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

import kalmansac as ks

FEATURES, APART = 150, 8  # how many to keep, and how many pixels apart new ones must be


def calibrated(folder):
    """The first two lines of calib.txt are the projection matrices of the left and right images."""
    left, right = np.loadtxt(folder / "calib.txt", usecols=range(1, 13), max_rows=2)
    baseline = (left[3] - right[3]) / left[0]
    return ks.sensors.Camera(left.reshape(3, 4)[:, :3], baseline, name="camera")


def flow(image, other, points):
    """Where the points are in the other image; NaN for those that do not lead back again."""
    if not len(points):
        return points
    there, found, _ = cv2.calcOpticalFlowPyrLK(image, other, points, None, winSize=(11, 11))
    back, _, _ = cv2.calcOpticalFlowPyrLK(other, image, there, None, winSize=(11, 11))
    there[(found[:, 0] == 0) | (np.linalg.norm(back - points, axis=1) > 0.5)] = np.nan
    return there


def corners(image, taken):
    """New features, away from those that are taken."""
    if len(taken) >= FEATURES:
        return taken[:0]
    free = np.full_like(image, 255)
    for u, v in taken.astype(int).tolist():
        cv2.circle(free, (u, v), APART, 0, -1)
    found = cv2.goodFeaturesToTrack(image, FEATURES - len(taken), 0.01, APART, mask=free)
    return taken[:0] if found is None else found.reshape(-1, 2)


def readings(folder, camera):
    """For each pair of images, rows of u, v, u_right, with ids that last while they are tracked."""
    points, ids, issued, last = np.zeros((0, 2), np.float32), np.zeros(0, int), 0, None
    files = (sorted((folder / side).iterdir()) for side in ("image_0", "image_1"))
    for t, *pair in zip(np.loadtxt(folder / "times.txt"), *files, strict=True):
        left, right = (cv2.imread(str(file), cv2.IMREAD_GRAYSCALE) for file in pair)
        points = flow(last, left, points)
        kept = np.isfinite(points[:, 0])
        new = corners(left, points[kept])
        points, ids = np.r_[points[kept], new], np.r_[ids[kept], issued + np.arange(len(new))]
        issued, last = issued + len(new), left
        yield camera.reading(t, np.c_[points, flow(left, right, points)[:, 0]], ids=ids)


def follow(folder):
    frames = list(readings(folder, calibrated(folder)))
    track = ks.KalmanSAC(ks.motion.RigidBody()).run(frames)
    track.to_frame().to_csv("trajectory.csv", index=False)
    print(f"wrote trajectory.csv, from {len(frames)} frames")
    return frames, track


if __name__ == "__main__":
    if len(sys.argv) > 1:
        follow(Path(sys.argv[1]))
    else:
        from stereo_picture import draw
        from stereo_render import render

        with tempfile.TemporaryDirectory() as name:
            truth = render(Path(name))
            draw(Path(name), *follow(Path(name)), truth)
