"""Visual odometry beside an IMU: a clone of a pose in space, whose rotation has its own chart."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

import kalmansac as ks
from kalmansac import sensors
from kalmansac.extending import Clone
from kalmansac.motion import Inertial
from kalmansac.sim import Rig, fly

POSE = "x", "y", "z", "roll", "pitch", "heading"
CLONE = Clone([f"last_{name}" for name in POSE], of=POSE)
IMU, STD, COLUMNS = Inertial(), np.repeat([0.01, 0.002], 3), [0, 1, 2, 6, 7, 8]


def attitude(pose):
    return Rotation.from_euler("xyz", np.array(pose)[..., 3:6])


def change_of_pose(both):
    """The move and the turn from the second pose to the first, in the second's axes."""
    now, last = both[..., :6], both[..., 6:]
    back = attitude(last).inv()
    move = back.apply(now[..., :3] - last[..., :3])
    return np.concatenate([move, (back * attitude(now)).as_rotvec()], axis=-1)


class Camera(sensors.Sensor):
    std = STD

    def observed(self, motion):
        return POSE

    def brings(self, reading, near):
        return [CLONE]

    def components(self, reading, names):
        return 6

    def predict(self, x, context, names):
        nudged = x[:, None] + 1e-6 * np.vstack([np.eye(12), -np.eye(12)])
        ahead, behind = change_of_pose(nudged.reshape(-1, 12)).reshape(-1, 2, 12, 6).swapaxes(0, 1)
        return change_of_pose(x)[:, None], ((ahead - behind) / 2e-6).mT[:, None]


CAMERA = Camera(name="camera")


def tumbling(t):
    """It rolls right over, and its heading passes from π to -π."""
    return 5 * np.sin(t / 2), 3 * np.sin(t), t / 4, 0.7 * t, 0.6 * np.sin(t), 2 + t / 2


class Flight:
    """Ten seconds, with five frames in each, and no sensor of the position."""

    def __init__(self, seed=0):
        scene = fly(IMU, tumbling, [Rig(sensors.Position(1))], duration=10, rate=50, seed=seed)
        self.truth, rng = scene.truth[:, COLUMNS], np.random.default_rng(seed)
        self.prior = np.append(scene.truth[0, :9], np.zeros(9)), [1e-4] * 9 + [np.inf] * 9
        self.steps = [[control] for control in scene.controls]
        for k in range(0, len(self.steps), 10):
            z = change_of_pose(np.append(self.truth[k], self.truth[k - 10]))
            self.steps[k].append(CAMERA.reading(self.steps[k][0].t, rng.normal(z, STD)))

    def new_filter(self):
        return ks.KalmanSAC(IMU, *self.prior)

    def errors(self, track):
        """The greatest in position, and in attitude."""
        poses = track.x[:, COLUMNS]
        turns = (attitude(poses) * attitude(self.truth).inv()).magnitude()
        return np.linalg.norm(poses[:, :3] - self.truth[:, :3], axis=1).max(), turns.max()


def clone_in(estimate):
    """Its values and its deviations."""
    return np.array([estimate.health["camera"].variables[name] for name in CLONE.names]).T


def test_the_clone_is_the_pose_at_the_last_frame_however_the_body_turns():
    flight = Flight()
    kf, blank = flight.new_filter(), sensors.Position(1.0)
    for step in flight.steps[:200]:
        estimate = kf.step(*step)
        if estimate.readings:
            pose, std = estimate.x[COLUMNS], np.sqrt(np.diag(estimate.P))[COLUMNS]
        else:  # this moves the body's chart, and tells nothing
            estimate = kf.step(blank.reading(kf.t, [np.nan] * 3))
        values, deviations = clone_in(estimate)
        assert_allclose(values, pose, rtol=0, atol=1e-3 * std.min())
        assert_allclose(deviations, std, rtol=1e-3)


@pytest.mark.parametrize("seed", range(2))
def test_changes_of_pose_hold_the_drift_of_an_imu(seed):
    flight = Flight(seed)
    flight.steps[250][1] = CAMERA.reading(5.0, [3, 0, 0, 0, 1, 0])
    track = flight.new_filter().run(message for step in flight.steps for message in step)
    alone = flight.new_filter().run(step[0] for step in flight.steps)
    assert flight.errors(alone)[0] > 3
    for found in track, track.smooth():
        position, turn = flight.errors(found)
        assert position < 0.5 and turn < 0.05
        assert np.flatnonzero(~found.inliers).tolist() == [0, 25]
        assert (np.abs(found.x[:, :3] - flight.truth[:, :3]) < 4 * found.std[:, :3]).all()
        assert np.nanmedian(found.distances) < 4
    assert found.std[:, 3:6].mean() < 0.8 * track.std[:, 3:6].mean()


@pytest.mark.parametrize("seed", range(2))
def test_with_no_prior_it_starts_from_fixes_that_come_with_the_frames(seed):
    flight, gps, rng = Flight(seed), sensors.Position(0.3), np.random.default_rng(seed)
    for step, pose in zip(flight.steps[::10], flight.truth[::10], strict=True):
        step.append(gps.reading(step[0].t, rng.normal(pose[:3], 0.3)))
    track = ks.KalmanSAC(IMU).run(message for step in flight.steps for message in step)
    assert_allclose(track.x[-1, :3], flight.truth[-1, :3], atol=0.3)
    assert (attitude(track.x[-1, COLUMNS]) * attitude(flight.truth[-1]).inv()).magnitude() < 0.04


def test_changes_of_pose_do_not_tell_the_heading_of_a_body_at_rest():
    rigs, rng = [Rig(sensors.Position(0.5), every=10)], np.random.default_rng(0)
    scene = fly(IMU, lambda t: (0, 0, 0, 0.3, -0.2, 2), rigs, duration=20, rate=50)
    fixes = [record.reading for record in scene.records]
    frames = [CAMERA.reading(fix.t, rng.normal(0, STD)) for fix in fixes]
    track = ks.KalmanSAC(IMU).run([*scene.controls, *fixes, *frames])
    # At rest, the tilt can be known only as the biased accelerometer shows it.
    x, y, z = np.mean([control.u[:3] for control in scene.controls], axis=0)
    assert_allclose(track.x[-1, 6:8], [np.arctan2(y, z), -np.arctan2(x, np.hypot(y, z))], atol=0.02)
    assert track.std[:, 8].min() > 1.0


def test_a_checkpoint_between_frames_continues_bit_for_bit(tmp_path):
    flight = Flight()
    kf = flight.new_filter()
    kf.run(message for step in flight.steps[:105] for message in step)
    kf.save(tmp_path / "filter")
    later = [message for step in flight.steps[105:150] for message in step]
    found, expected = ks.KalmanSAC.load(tmp_path / "filter").run(later), kf.run(later)
    assert_array_equal(found.x, expected.x)
    assert_array_equal(found.P, expected.P)


def test_a_clone_of_part_of_a_rotation_is_refused():
    class Compass(Camera):
        def brings(self, reading, near):
            return [Clone(["last_heading"], of=["heading"])]

    with pytest.raises(ValueError, match="a clone must be of all of"):
        ks.KalmanSAC(IMU).step(Compass().reading(0, np.zeros(6)))
