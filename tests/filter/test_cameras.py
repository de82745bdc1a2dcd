"""Visual odometry, with an IMU and without; a camera against a map; and a radar's odometry."""

import numpy as np
import pytest
from films import BASELINE, MOUNT, POSE, Film, K, frames, pixels_of, points_in_view, weaving
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

import kalmansac as ks
from kalmansac import sensors
from kalmansac._math.calculus import wrap
from kalmansac.filter.messages import batches
from kalmansac.motion import Inertial, RigidBody
from kalmansac.sim import Rig, fly

IMU = Inertial()
either = pytest.mark.parametrize("motion", [IMU, RigidBody()], ids=["IMU", "no IMU"])


def follow(film, motion, *more, **options):
    return ks.KalmanSAC(motion).run([*film.messages(motion, **options), *more])


@either
@pytest.mark.parametrize("seed", range(2))
def test_it_starts_at_speed_from_the_origin_with_most_matches_wrong(motion, seed):
    film = Film(seed, count=60)
    for ids, _ in film.frames[1:]:
        wrong = film.rng.permutation(60)[:36]
        ids[wrong] = np.roll(ids[wrong], 1)
    track = follow(film, motion)
    assert_allclose(track.x[0, [0, 1, 2, 8]], 0, atol=1e-6)
    assert film.drift(track) < 0.3 and track.resets[-1] == 0 and track.status[-1] == "tracking"


@pytest.mark.parametrize("seed", range(3))
def test_a_larger_body_that_crosses_is_a_rival(seed):
    film = Film(seed)
    body = points_in_view(film.rng, 70, film.poses[25], far=18.0)
    for k in range(15, 26):
        rows = film.rng.normal(pixels_of(body + np.array([0, 0.2 * k - 5, 0]), film.poses[k]), 0.3)
        ids, z = film.frames[k]
        film.frames[k] = np.r_[ids, 10**6 + np.arange(70)], np.r_[z, rows]
    track = follow(film, IMU)
    estimate = [own for own in track._estimates if own.readings][20]
    assert film.drift(track) < 0.3 and estimate.inliers[80:].sum() < 5
    assert estimate.rivals[0].rows[80:].sum() > 50


@either
def test_features_that_are_new_far_behind_or_repeated_need_no_care(motion):
    film = Film(0)
    for k, (ids, z) in enumerate(film.frames):
        far = pixels_of(np.array([[1e7, 1e6, 0]]), film.poses[k]) + np.array([0, 0, 0.2])
        odd = [*far, z[0], [300, 200, -5000], [np.nan] * 3, [np.inf, 0, 1e300]]
        z[1::7, 2] = np.nan
        film.frames[k] = np.r_[ids, -1, ids[0], -2, -3, -4].astype(str), np.r_[z, odd]
    film.frames[20] = [], []
    assert film.drift(follow(film, motion)) < 0.3


@either
def test_a_stale_frame_is_not_taken_for_a_stop(motion):
    film = Film(1)
    film.frames[20] = film.frames[19]
    assert film.drift(follow(film, motion)) < 0.3


def test_a_camera_that_is_perfectly_still_holds_an_imu():
    film = Film(2, path=lambda t: (0.0,) * 6)
    film.frames = [film.frames[0]] * len(film.frames)
    assert film.errors(follow(film, IMU)).max() < 0.05


@pytest.mark.parametrize("noise", [0.02, 2.0])
def test_it_copes_with_a_noise_that_is_far_from_the_stated_one(noise):
    film = Film(3, noise=noise)
    track = follow(film, IMU)
    last = [own for own in track._estimates if own.readings][-1]
    assert last.inliers.sum() > 24 and film.drift(track) < 0.1 + noise / 2


def test_a_depth_camera_gives_what_its_stereo_pair_would():
    film, camera = Film(4, duration=1), sensors.Camera(K, BASELINE, MOUNT, name="camera")
    readings = [
        camera.reading(t, z[:, :2], ids=ids, depths=500 * BASELINE / (z[:, 0] - z[:, 2]))
        for t, (ids, z) in zip(film.times, film.frames, strict=True)
    ]
    found = ks.KalmanSAC(RigidBody()).run(readings)
    assert_allclose(found.x, follow(film, RigidBody()).x, atol=1e-6)


@either
def test_p_is_honest_about_the_drift_from_the_start(motion):
    scores = []
    for seed in range(16):
        film = Film(seed, duration=2.5)
        track = follow(film, motion, std=0.3)
        k = film.steps_of(track)[-1]
        error = track.x[k, POSE] - film.poses[-1]
        scores.append(error @ np.linalg.solve(track.P[k][np.ix_(POSE, POSE)], error) / 6)
    assert 0.5 < np.mean(scores) < 1.6, scores


@either
@pytest.mark.parametrize("first", [0.0, 1.0])
def test_fixes_place_the_map_and_find_its_heading_whenever_they_begin(motion, first):
    turn = Rotation.from_euler("z", 2.3)

    def path(t):
        pose = np.array(weaving(t))
        return *turn.apply(pose[:3]) + np.array([5e5, 4e6, 30]), *pose[3:] + np.array([0, 0, 2.3])

    film = Film(5, duration=6, path=path)
    track = follow(film, motion, *(fix for fix in film.fixes if fix.t >= first))
    last = film.steps_of(track)[-1]
    assert film.errors(track)[-15:].max() < 0.4
    assert abs(wrap(track.x[last, 8:9] - film.poses[-1, 5], 2 * np.pi)) < 0.05
    assert film.errors(track.smooth())[15:].max() < 0.4


@either
def test_wheels_and_a_second_camera_carry_it_while_the_first_is_blind(motion):
    film, mount = Film(6), np.diag([-1.0, -1, 1, 1]) @ MOUNT
    rear, wheels = sensors.Camera(K, BASELINE, mount), sensors.Speed(0.05)
    behind = zip(film.times, frames(film.rng, film.poses, mount=mount), strict=True)
    more = [rear.reading(t, z, ids=ids) for t, (ids, z) in behind]
    truth = film.scene.truth[::5]
    speeds = Rotation.from_euler("xyz", truth[:, 6:9]).inv().apply(truth[:, 3:6])[:, 0]
    film.frames[10:30] = [([], [])] * 20
    track = follow(film, motion, *more, *map(wheels.reading, film.times, speeds))
    assert film.drift(track) < 0.2


def test_its_mounting_and_its_delay_are_refined():
    def shaking(t):
        angles = 0.2 * np.sin(5 * t), 0.15 * np.sin(4 * t), 0.2 * np.sin(6 * t)
        return np.sin(t), np.sin(1.3 * t), 0.0, *angles

    film, askew, mount = Film(7, 6, shaking), np.array([0.02, -0.015, 0.01]), MOUNT.copy()
    mount[:3, :3] = Rotation.from_rotvec(askew).as_matrix() @ MOUNT[:3, :3]
    film.frames = list(frames(film.rng, [shaking(t - 0.015) for t in film.times], mount=mount))
    found = [*follow(film, IMU)._estimates][-1].health["camera"].variables
    names = "mount roll", "mount pitch", "mount heading", "delay"
    assert_allclose([found[name][0] for name in names], [*askew, 0.015], atol=0.005)


@either
def test_smoothing_checkpoints_late_frames_and_the_odometer_all_work(motion, tmp_path):
    film = Film(8, duration=3)
    steps = batches(film.messages(motion))
    track = ks.KalmanSAC(motion).run(film.messages(motion))
    assert film.drift(track.smooth()) < 0.2

    kf, odometer = ks.KalmanSAC(motion), ks.Odometer(motion)
    for k, step in enumerate(steps):
        if k == len(steps) // 2:
            kf.save(tmp_path / "filter")
            kf = ks.KalmanSAC.load(tmp_path / "filter")
        estimate = kf.step(*step)
        poses = odometer.update(estimate)
    assert_array_equal(estimate.x, track.x[-1])
    assert_allclose(poses.odom[:3, 3], estimate.x[:3], atol=1.2)

    messages = sorted(sum(steps, ()), key=lambda own: (own.t, hasattr(own, "z")))
    late = max(k for k, own in enumerate(messages[:-6]) if hasattr(own, "z"))
    messages.insert(-2, messages.pop(late))
    streamed = ks.stream(ks.KalmanSAC(motion), messages, rewind=1.0)
    assert_allclose([*streamed][-1].x, track.x[-1], atol=1e-9)


@either
@pytest.mark.parametrize("seed", range(2))
def test_one_lens_starts_and_recovers_on_a_map_with_most_ids_wrong(motion, seed):
    def path(t):
        return np.add(weaving(t), [40, -20, 3, 0, 0, 2.0])

    film, camera = Film(seed, path=path), sensors.Camera(K, pose=MOUNT, name="camera")
    film.poses[20:, :2] += [15, -30]  # it is carried off
    readings = []
    for t, pose in zip(film.times, film.poses, strict=True):
        points = points_in_view(film.rng, 40, pose)
        z = film.rng.normal(pixels_of(points, pose)[:, :2], 0.5)
        points[:24] = np.roll(points[:24], 1, axis=0)
        readings.append(camera.reading(t, z, landmarks=points))
    samples = film.messages(motion)[: bool(motion.imu)]
    errors = film.errors(track := ks.KalmanSAC(motion).run(samples + readings))
    assert errors[6:20].max() < 0.1 and errors[28:].max() < 0.1 and track.resets[-1] == 1


@pytest.mark.parametrize("seed", range(2))
def test_a_tilted_radar_holds_an_imu_among_moving_returns(seed):
    rng, offset, mounting = np.random.default_rng(seed), [2.0, 0.5, 0.3], [0.1, 0.3, -0.8]
    scene = fly(IMU, weaving, [Rig(sensors.Position(1))], duration=8, rate=50, seed=seed)
    radar, scans = sensors.Doppler(0.05, offset=offset, mounting=mounting), []
    for t, x, spin in zip(scene.times[::5], scene.truth[::5], scene.spins[::5], strict=True):
        own = Rotation.from_euler("xyz", x[6:9]).inv().apply(x[3:6]) + np.cross(spin, offset)
        ways = np.c_[np.ones(30), rng.uniform(-1, 1, (30, 2))]
        unit = (
            Rotation.from_euler("xyz", mounting).apply(ways) / np.linalg.norm(ways, axis=1)[:, None]
        )
        rates = rng.normal(-unit @ own, 0.05) + (np.arange(30) < 12) * rng.uniform(-8, 8, 30)
        scans.append(radar.reading(t, rates, directions=ways))
    track = ks.KalmanSAC(IMU).run([*scene.controls, *scans])
    speeds = [np.linalg.norm(x[100:, 3:6], axis=1) for x in (track.x, scene.truth)]
    assert np.abs(speeds[0] - speeds[1]).max() < 0.2
