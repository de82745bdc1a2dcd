"""A stereo camera's frames, projected with SciPy's rotations and none of the package's code."""

import numpy as np
from scipy.spatial.transform import Rotation

from kalmansac import sensors
from kalmansac.motion import Inertial
from kalmansac.sim import Rig, fly

K, BASELINE = np.array([[500, 0, 320], [0, 500, 240], [0, 0, 1.0]]), 0.3
MOUNT = np.array([[0, 0, 1, 0.5], [-1, 0, 0, 0.1], [0, -1, 0, 0.2], [0, 0, 0, 1.0]])
CAMERA = sensors.Camera(K, BASELINE, MOUNT, name="camera")
POSE = [0, 1, 2, 6, 7, 8]  # among the states of either motion


def weaving(t):
    """From the origin, facing east, and already at 5 m/s."""
    sway = 0.05 * np.sin(2 * t), 0.05 * np.sin(1.3 * t), 0.3 * np.sin(t)
    return 5 * t + 1 - np.cos(t), 1.5 * (1 - np.cos(t)), 0.2 * np.sin(t), *sway


def lens_of(pose, mount=MOUNT):
    """The camera's rotation and place in the world."""
    body = Rotation.from_euler("xyz", pose[3:])
    return body * Rotation.from_matrix(mount[:3, :3]), pose[:3] + body.apply(mount[:3, 3])


def pixels_of(points, pose, mount=MOUNT):
    turn, place = lens_of(np.array(pose), mount)
    x, y, depth = turn.inv().apply(points - place).T
    return 500 * np.c_[x, y, x - BASELINE] / depth[:, None] + [320, 240, 320]


def points_in_view(rng, count, pose, mount=MOUNT, far=30.0):
    turn, place = lens_of(np.array(pose), mount)
    rays = np.c_[rng.uniform(-0.6, 0.6, count), rng.uniform(-0.45, 0.45, count), np.ones(count)]
    return place + turn.apply(rays * rng.uniform(far / 6, far, (count, 1)))


def frames(rng, poses, count=40, noise=0.3, mount=MOUNT):
    """The ids and rows at each pose. A feature is seen twice, so all errors are independent."""
    older = np.zeros((0, 3))
    for k, pose in enumerate(poses):
        newer = points_in_view(rng, count, pose, mount)
        rows = pixels_of(np.vstack([older, newer]), pose, mount)
        yield np.arange(k * count - len(older), (k + 1) * count), rng.normal(rows, noise)
        older = newer


class Film:
    """Ten frames a second along a path, with an IMU's samples and fixes."""

    def __init__(self, seed, duration=4.0, path=weaving, **options):
        self.rng, imu = np.random.default_rng(seed), Inertial(accel_bias=0.1, gyro_bias=0.01)
        rigs = [Rig(sensors.Position(0.3, name="gps"), every=10)]
        self.scene = fly(imu, path, rigs, duration=duration, rate=50, seed=seed)
        self.times, self.poses = self.scene.times[::5], self.scene.truth[::5][:, POSE]
        self.frames = list(frames(self.rng, self.poses, **options))
        self.fixes = [record.reading for record in self.scene.records]

    def messages(self, motion, camera=CAMERA, **options):
        readings = [
            camera.reading(t, z, ids=ids, **options)
            for t, (ids, z) in zip(self.times, self.frames, strict=True)
        ]
        samples = [control.u for control in self.scene.controls]
        return [motion.control(self.scene.times, samples), *readings] if motion.imu else readings

    def steps_of(self, track):
        return track.t.searchsorted(self.times, "right") - 1

    def errors(self, track):
        """Of the position, at each frame."""
        return np.linalg.norm(track.x[self.steps_of(track), :3] - self.poses[:, :3], axis=1)

    def drift(self, track):
        """The greatest error in the distance from the start, which no tilt of the map changes."""
        ours, true = track.x[self.steps_of(track), :3], self.poses[:, :3]
        lengths = [np.linalg.norm(places - places[0], axis=1) for places in (ours, true)]
        return np.abs(lengths[0] - lengths[1]).max()
