"""Stereo odometry beside OpenCV, PoseLib and a gated EKF, on simulated or recorded drives.

usage: python sims/cameras.py [SEEDS [SECONDS]]     simulated drives; "1 1" is a quick check
       python sims/cameras.py FOLDER...             recordings

An error is the RMSE of the camera's position after a rigid fit to the truth, in metres, and the
median over the seeds. Each peer has its best threshold for each row of the table, in brackets.

A recording's folder holds:
    tracks.csv.gz   time, id, u, v, ur: the features, in rectified pixels
    imu.csv.gz      time, ax, ay, az, gx, gy, gz: forward, left and up, in SI units
    truth.csv.gz    time, x, y, z, qx, qy, qz, qw: the left camera's pose at each frame, with z up
    calib.json      fx, fy, cx, cy, baseline, and T_imu_cam, the Camera's pose

The peers need: pip install opencv-python-headless poselib
"""

import json
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

import kalmansac as ks
from kalmansac import sim
from kalmansac.sim.scene import Record
from kalmansac.sim.world import seeded, spoil

sys.path.append(str(Path(__file__).parent.parent / "examples"))
from camera_ekf import gated
from stereo_chain import chained, with_poselib

IMU = ks.motion.Inertial()
FAULTS = {
    "clean": [],
    "60% mismatched": [sim.faults.Mismatch(0.6)],
    "a body crosses": [sim.faults.Crossing(1.5, start=3, duration=1.5, period=7.5)],
}
PIXELS, SIZES = (0.5, 1, 2, 4, 8), (0.1, 1e-2, 1e-4, 1e-9)
BODY_NOISE = 0.2  # pixels, of the features that are added to a recording


def road(t):
    """A winding road, at 5 to 13 m/s."""
    place = 9 * t + 16 * np.sin(t / 4), 25 * np.sin(t / 5), np.sin(t / 6)
    heading = np.arctan2(5 * np.cos(t / 5), 9 + 4 * np.cos(t / 4))
    return *place, 0.02 * np.sin(1.3 * t), 0.01 * np.sin(2 * t), heading


def simulated(seed, seconds):
    pose = [[0, 0, 1, 1.1], [-1, 0, 0, -0.3], [0, -1, 0, 0.7], [0, 0, 0, 1]]
    camera = ks.sensors.Camera([[700, 0, 610], [0, 700, 185], [0, 0, 1]], 0.54, pose)
    return sim.fly(IMU, road, [sim.Rig(camera, 65, every=10)], duration=seconds, seed=seed)


def recorded(folder):
    """As a scene, so that it can be given the same faults."""
    tracks, imu, truth = (pd.read_csv(folder / f"{n}.csv.gz") for n in ("tracks", "imu", "truth"))
    c, times = json.loads((folder / "calib.json").read_text()), truth.time.to_numpy()
    K = [[c["fx"], 0, c["cx"]], [0, c["fy"], c["cy"]], [0, 0, 1]]
    camera = ks.sensors.Camera(K, c["baseline"], c["T_imu_cam"])
    pose, states = np.array(camera.pose), np.zeros((len(times), len(IMU.states)))
    lens = Rotation.from_quat(np.array(truth[["qx", "qy", "qz", "qw"]]))
    body = lens * Rotation.from_matrix(pose[:3, :3]).inv()
    places = truth[[*"xyz"]].to_numpy() - body.apply(pose[:3, 3])
    states[:, :9] = np.c_[places, np.gradient(places, times, axis=0), body.as_euler("xyz")]

    steps, records = np.searchsorted((times[1:] + times[:-1]) / 2, tracks.time), []
    ids, z = tracks.id.to_numpy(), tracks[["u", "v", "ur"]].to_numpy()
    for k, t in enumerate(times):
        frame = camera.reading(t, z[steps == k], ids=ids[steps == k])
        records.append(Record(frame, np.ones(len(frame.z), bool), frame.z, BODY_NOISE / camera.std))
    controls = list(map(IMU.control, imu.time, imu.to_numpy()[:, 1:]))
    return sim.Scene(IMU, states[0], np.eye(len(IMU.states)), times, states, records, controls)


class Drive:
    """What every method is given, and the truth."""

    def __init__(self, scene, faults, seed):
        self.frames = [r.reading for r in spoil(scene, list(seeded(faults, seed))).records]
        self.samples = tuple(map(np.array, zip(*((c.t, c.u) for c in scene.controls), strict=True)))
        self.start, self.truth = scene.truth[0], self.lens(IMU, scene.times, scene.truth)

    def lens(self, motion, times, states):
        """The left camera's position at each frame, from the body's states."""
        at = times.searchsorted([frame.t for frame in self.frames], "right") - 1
        x = pd.DataFrame(states[at], columns=motion.states)
        body = Rotation.from_euler("xyz", np.array(x[["roll", "pitch", "heading"]]))
        return x[[*"xyz"]].to_numpy() + body.apply(np.array(self.frames[0].sensor.pose)[:3, 3])

    def error(self, places):
        if not np.isfinite(places).all():
            return np.inf
        found, true = places - places.mean(axis=0), self.truth - self.truth.mean(axis=0)
        return Rotation.align_vectors(true, found)[1] / np.sqrt(len(true))


def ours(drive, motion, finish=lambda track: track):
    samples = [motion.control(*drive.samples)] if motion.imu else []
    track = finish(ks.KalmanSAC(motion).run(drive.frames + samples))
    return drive.lens(motion, track.t, track.x)


def smoothed(drive, motion):
    return ours(drive, motion, ks.Track.smooth)


def ekf(drive, size):
    return np.array(list(gated(IMU, drive.frames, drive.samples, drive.start, size)))


def with_opencv(points, pixels, K, threshold):
    """Its 300 trials find a sample of four with a chance of 99.9%, if 60% of the rows are wrong."""
    found, turn, shift, kept = cv2.solvePnPRansac(
        points, pixels, K, None, None, None, False, 300, threshold, 0.999, flags=cv2.SOLVEPNP_AP3P
    )
    if not found:
        return None
    turn, shift = cv2.solvePnPRefineLM(points[kept.flat], pixels[kept.flat], K, None, turn, shift)
    return np.c_[cv2.Rodrigues(turn)[0], shift]


METHODS = {  # each with the settings among which it gets its best
    "kalmansac, IMU": (ours, [IMU]),
    "the same, smoothed": (smoothed, [IMU]),
    "gated EKF, IMU": (ekf, SIZES),
    "kalmansac, no IMU": (ours, [ks.motion.RigidBody()]),
    "PoseLib": (lambda drive, pixels: chained(drive.frames, pixels, with_poselib), PIXELS),
    "OpenCV": (lambda drive, pixels: chained(drive.frames, pixels, with_opencv), PIXELS),
}


def score(run, setting, drives):
    """The median error, and the seconds that it took."""
    start = time.process_time()
    paths = [run(drive, setting) for drive in drives]
    seconds = time.process_time() - start
    return np.median([d.error(path) for d, path in zip(drives, paths, strict=True)]), seconds


def compare(groups):
    """A row for each fault and each group of scenes; and then the times over all groups."""
    cv2.setNumThreads(1)
    for run, settings in METHODS.values():  # so that nothing is left to load or compile
        run(Drive(simulated(0, 1), [], 0), settings[-1])
    heading = f"| {' | '.join(METHODS)} |\n|---|{'--:|' * len(METHODS)}"
    spent = {fault: np.zeros(len(METHODS)) for fault in FAULTS}
    print("| Error (m)", heading)
    for fault, faults in FAULTS.items():
        for name, scenes in groups.items():
            drives, cells = [Drive(scene, faults, seed) for seed, scene in enumerate(scenes)], []
            for k, (run, settings) in enumerate(METHODS.values()):
                scores = {setting: score(run, setting, drives) for setting in settings}
                error, seconds = scores[best := min(scores, key=scores.get)]
                cells.append(f"{error:.2f}" + (f" ({best:g})" if len(settings) > 1 else ""))
                spent[fault][k] += seconds
            print(f"| {name}, {fault} | {' | '.join(cells)} |", flush=True)
    print("\n| Relative time", heading)
    for fault, seconds in spent.items():
        print(f"| {fault} |", *(f"{ratio:.2f} |" for ratio in seconds / spent["clean"][0]))


def simulations(seeds=5, seconds=25):
    return {"simulated": [simulated(seed, seconds) for seed in range(seeds)]}


if __name__ == "__main__":
    if all(map(str.isdigit, sys.argv[1:])):
        compare(simulations(*map(int, sys.argv[1:])))
    else:
        compare({Path(folder).name: [recorded(Path(folder))] for folder in sys.argv[1:]})
