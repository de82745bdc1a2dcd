"""Navigation with an IMU, on paths whose samples are known."""

from dataclasses import replace

import numpy as np
import pymap3d
import pytest
import sky
from flights import GPS, IMU, STILL, eight, follow, messages
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp
from scipy.spatial.transform import Rotation
from scipy.stats import chi2

import kalmansac as ks
from kalmansac import sensors
from kalmansac._math.calculus import wrap
from kalmansac.filter.tuning.stretches import Stretches
from kalmansac.motion import Clock, Inertial, RandomWalk
from kalmansac.motion.preintegration import fields
from kalmansac.sim import Rig, faults, fly

pytestmark = pytest.mark.usefixtures("in_empty_folder")

EXACT = Inertial(accel_noise=0, gyro_noise=0, accel_walk=0, gyro_walk=0, accel_bias=0, gyro_bias=0)


def loops(t):
    """It passes straight up and straight down, and hangs there for a while."""
    return *eight(t)[:3], 0.0, t / 2 + np.sin(2 * (t - np.pi)) / 4, 1.0


def road(t):
    """At rest for 20 s, and then faster and faster along a bend, with an IMU that is askew."""
    s = np.logaddexp(0, 2 * (t - 22)) ** 1.5 / 3
    x, y, slope = s, 30 * np.sin(s / 40), 0.75 * np.cos(s / 40)
    return x, y, 0.0, 0.0, 0.05, np.arctan(slope) + 0.04


def misses(track, scene):
    return np.linalg.norm(track.x[:, :3] - scene.truth[:, :3], axis=1)


def turns(track, scene):
    """The angle between each true attitude and its estimate, in degrees."""
    ours, true = (Rotation.from_euler("xyz", x[:, 6:9]) for x in (track.x, scene.truth))
    return np.degrees((ours * true.inv()).magnitude())


def test_strapdown_equals_an_independent_integration():
    def felt(t):
        return np.array([np.sin(t), 2 * np.cos(t), 9 + t / 5, 0.5 * np.cos(t), 1.0, np.sin(2 * t)])

    def slope(t, y):
        (x, yy, z), R = felt(t)[3:], y[6:].reshape(3, 3)
        turning = R @ [[0, -z, yy], [z, 0, -x], [-yy, x, 0]]
        return [*y[3:6], *(R @ felt(t)[:3] - STILL[:3]), *turning.ravel()]

    x0, t = np.r_[1, 2, 3, 4, 5, 6, 0.3, -0.4, 2, np.zeros(9)], np.arange(1001) / 200
    start = [*x0[:6], *Rotation.from_euler("xyz", x0[6:9]).as_matrix().ravel()]
    exact = solve_ivp(slope, (0, 5), start, rtol=1e-11, atol=1e-11).y[:, -1]
    x = ks.KalmanSAC(IMU, x0, 1e-6).step(IMU.control(t, list(map(felt, t)))).x
    assert_allclose(x[:6], exact[:6], atol=3e-3)
    assert_allclose(Rotation.from_euler("xyz", x[6:9]).as_matrix().ravel(), exact[6:], atol=1e-4)


def test_a_perfect_imu_follows_the_path_that_it_was_made_from():
    scene = fly(EXACT, loops, [Rig(GPS, every=10**6)], duration=15, rate=200)
    track = ks.KalmanSAC(EXACT, scene.truth[0], 0.0).run(scene.controls)
    assert misses(track, scene).max() < 0.05 and turns(track, scene).max() < 0.01


@pytest.mark.parametrize("seed", range(3))
def test_the_jacobian_is_the_numerical_one(seed):
    rng = np.random.default_rng(seed)
    x, u = 0.5 * rng.normal(size=18), rng.normal(STILL)

    def moved(x):
        return IMU.transition(0.02, u, x[None]).apply(x[None])[0]

    slopes = [(moved(x + step) - moved(x - step)) / 2e-6 for step in 1e-6 * np.eye(18)]
    assert_allclose(IMU.transition(0.02, u, x[None]).F[0], np.transpose(slopes), atol=2e-5)


def test_summed_samples_give_the_covariance_of_one_step_for_each():
    x0, u = np.r_[np.zeros(6), 0.2, 0.3, 1, np.zeros(9)], STILL + np.array([1, 0, 0, 0.1, 0.2, 0.3])
    x, P = x0, np.diag([0.01] * 15 + [1e-6] * 3)
    kf = ks.KalmanSAC(IMU, x, P)
    fields(kf._snapshot.inputs).curvature = 0.0  # one step has only the terms of the first order
    found = kf.step(IMU.control(np.arange(101) / 100, [u] * 101))
    for _ in range(100):
        (F,), (drift,), (noise,) = IMU.transition(0.01, u, x[None])
        x, P = F @ x + drift, F @ P @ F.T + noise @ noise.T
    assert_allclose(found.x, x, atol=1e-9)
    assert_allclose(found.P, P, atol=1e-5)


def test_errors_are_as_large_as_p_says():
    parts = {"place": slice(3), "speed": slice(3, 6), "attitude": slice(6, 9), "bias": slice(9, 15)}
    squares = {name: [] for name in parts}
    for seed in range(12):
        scene = fly(IMU, eight, [Rig(GPS, every=10)], duration=100, rate=50, seed=seed)
        track = follow(scene)
        for name, own in parts.items():
            errors, P = (track.x - scene.truth)[2500::99, own], track.P[2500::99, own, own]
            errors = wrap(errors, 2 * np.pi) if name == "attitude" else errors
            squares[name] += [np.mean(errors * np.linalg.solve(P, errors[..., None])[..., 0])]
    low, high = chi2.ppf([0.001, 0.999], 36) / 36  # as if each run gave only one error
    assert all(low < np.mean(values) < high for values in squares.values()), squares


@pytest.mark.parametrize("path", [eight, loops])
@pytest.mark.parametrize("seed", range(3))
def test_it_starts_by_itself_and_holds_any_attitude_through_wild_fixes(path, seed):
    wild = faults.Clutter(0.2, start=3)
    scene = fly(IMU, path, [Rig(GPS, every=20)], [wild], duration=40, seed=seed)
    track = follow(scene)
    assert misses(track, scene)[2500:].max() < 1.5 and turns(track, scene)[2500:].max() < 10
    smoothed = track.smooth()
    assert misses(smoothed, scene)[1000:].mean() < 0.7 * misses(track, scene)[1000:].mean()
    assert np.abs(np.diff(smoothed.x[1000:, :3], 2, axis=0)).max() < 0.01  # with no steps at fixes
    assert (smoothed.std[1000:, :15] <= 1.5 * track.std[1000:, :15]).mean() > 0.99


@pytest.mark.parametrize("vehicle", [None, "car"])
def test_at_rest_it_levels_itself_and_claims_no_heading(vehicle):
    motion = Inertial(vehicle, accel_bias=0.03)
    scene = fly(
        motion, lambda t: (0, 0, 0, 0.3, -0.2, 2), [Rig(GPS, every=50)], duration=90, rate=50
    )
    track = follow(scene)
    assert_allclose(track.x[-1, 6:8], [0.3, -0.2], atol=0.02)
    assert track.std[:, 8].min() > 1.0


def shifted(duration, seed):
    scene = fly(IMU, eight, [Rig(GPS, every=10)], duration=90, rate=50, seed=seed)
    for k, record in enumerate(scene.records):
        if 30 <= record.reading.t < 30 + duration:
            scene.records[k] = record.spoiled(
                record.labels, record.reading.z + np.array([12, -16, 0])
            )
    return scene, follow(scene)


@pytest.mark.parametrize("seed", range(2))
def test_a_shift_is_ridden_out_and_one_that_lasts_is_followed(seed):
    scene, track = shifted(15, seed)
    assert misses(track, scene)[1000:].max() < 2 and track.resets[-1] == 0
    assert misses(track.smooth(), scene)[1000:].max() < 1
    assert [*track._estimates][2000].health[GPS.name].mode == "shifted"
    scene, track = shifted(99, seed)
    assert 50 < track.t[track.resets.argmax()] < 70 and track.resets[-1] == 1
    assert misses(track, scene)[-1] == pytest.approx(20, abs=2)


def test_a_fast_sensor_that_cannot_tell_does_not_delay_following_a_shift():
    car, gps, wheels = Inertial("car"), sensors.Position(0.1), sensors.Speed(0.1)
    kf, rng, times = ks.KalmanSAC(car), np.random.default_rng(0), np.arange(600) / 10
    fixes = [gps.reading(t, rng.normal([t - 20 * (t >= 20), 0, 0], 0.03)) for t in times[::10]]
    speeds = [wheels.reading(t, 1.0) for t in times]
    track = kf.run([*(car.control(t, STILL) for t in times), *speeds, *fixes])
    # The priors alone make a jump convincing after 32 s.
    assert 28 < track.t[track.resets.argmax()] - 20 < 36 and track.resets[-1] == 1
    assert track.x[-1, 0] == pytest.approx(times[-1] - 20, abs=0.5)


@pytest.mark.parametrize(("vehicle", "path"), [(None, eight), ("car", road)])
@pytest.mark.parametrize("seed", range(3))
def test_it_recovers_when_the_imu_misleads(vehicle, path, seed):
    scene = fly(Inertial(vehicle), path, [Rig(GPS, every=25)], duration=90, rate=50, seed=seed)
    for k in range(2500, 2525):
        spun = scene.controls[k].u + np.array([0, 0, 0, 0, 0, 2 + 2 * seed])
        scene.controls[k] = IMU.control(k / 50, spun)
    track = follow(scene)
    assert misses(track, scene)[4000:].max() < 3
    assert turns(track, scene)[-1] < 10


def test_health_blames_a_noisy_imu_and_not_the_fixes():
    loud = fly(Inertial(accel_noise=1.0, gyro_noise=0.03), eight, [Rig(GPS, every=10)], rate=50)
    health = [*follow(loud, motion=IMU)._estimates][-1].health
    assert (health["IMU"].mode, health[GPS.name].mode) == ("noisy", "healthy")


@pytest.mark.parametrize("seed", range(2))
def test_steel_beside_the_route_neither_turns_nor_tilts(seed):
    field, rng = np.array([0, 20, -45]), np.random.default_rng(seed)
    scene = fly(IMU, eight, [Rig(GPS, every=10)], duration=45, rate=50, seed=seed)
    t, compass = scene.times[::10], sensors.Magnetometer(0.3, field)
    bent = field + np.interp(t, [20, 24, 36, 38], [0, 1, 1, 0])[:, None] * rng.normal(0, 10, 3)
    felt = Rotation.from_euler("xyz", scene.truth[::10, 6:9]).inv().apply(bent)
    track = ks.KalmanSAC(IMU).run(
        [*messages(scene), *map(compass.reading, t, rng.normal(felt, 0.3))]
    )
    assert turns(track, scene)[1000:].max() < 5


def test_tuning_passes_over_a_stretch_that_begins_in_a_hard_turn():
    def circling(t):  # from rest to 3.7 g
        turn = np.logaddexp(0, t - 10) / 15 + np.logaddexp(0, t - 25) * 14 / 15
        return 35 * np.sin(turn), -35 * np.cos(turn), 0.0, 0.0, 0.0, turn

    scene = fly(IMU, circling, [Rig(GPS, every=2)], duration=45, rate=50)
    block = IMU.control(scene.times, [control.u for control in scene.controls])
    fixes = [record.reading for record in scene.records]
    stretches = Stretches([[block, *fixes]], {}, lambda: None)
    assert 0 < len(stretches.follow(IMU)) < 3


def test_a_gap_in_the_samples_widens_p_and_silent_fixes_end_the_tracking():
    gaps = [
        faults.Dropout(start=30, duration=3, sensor="IMU"),
        faults.Dropout(start=29, duration=5),
    ]
    runs = [fly(IMU, eight, [Rig(GPS, every=10)], own, rate=50) for own in (gaps, gaps[1:])]
    lapsed, whole = (
        ks.KalmanSAC(IMU).run(m for m in messages(s) if len(getattr(m, "z", "u"))) for s in runs
    )
    first, second = lapsed.t.searchsorted(33.5), whole.t.searchsorted(33.5)
    assert lapsed.std[first, 0] > 2 * whole.std[second, 0] and whole.status[second] == "coasting"
    assert np.linalg.norm(lapsed.x[-1, :3] - runs[0].truth[-1, :3]) < 1


@pytest.mark.parametrize("seed", range(2))
def test_a_car_finds_its_mounting_and_uses_its_wheels(seed):
    motion, wheels = (
        Inertial("car") + RandomWalk(1, 0, states="scale"),
        sensors.Speed(0.05, scale="scale"),
    )
    scene = fly(motion, road, [Rig(GPS, every=50)], duration=100, rate=50, seed=seed)
    speeds = 1.02 * np.linalg.norm(scene.truth[::10, 3:6], axis=1) + 0.05 * np.sin(
        np.arange(500) ** 2
    )
    log = [m for m in messages(scene) if m.t < 80 or not hasattr(m, "z")]
    track = ks.KalmanSAC(motion).run([*log, *map(wheels.reading, scene.times[::10], speeds)])
    assert_allclose(track.x[-1, 19:], [0.04, 0.02], atol=0.012)
    assert abs(track.x[-1, 18] - 0.05) < track.std[-1, 18] < 0.03  # a level road hardly shows pitch
    assert misses(track, scene)[-1] < 10
    assert misses(track.smooth(), scene)[1500:4000].max() < 1


AIDS = {
    "velocity": Rig(sensors.Velocity(0.05, offset=[1, 0.5, -1]), every=10),
    "magnetometer": Rig(sensors.Magnetometer(1.0, [0, 20, -40]), every=10),
    "attitude": Rig(sensors.Attitude(0.02), every=10),
    "pose": Rig(sensors.Pose([0.1] * 3 + [0.02] * 3, offset=[0, 0, 1]), every=10),
    "ranges": Rig(
        sensors.Range(0.1, offset=[0.5, 0, 0.5]),
        every=10,
        anchors=40 * np.array([[1, 1, 0], [1, -1, 0.5], [-1, 1, 0.5], [-1, -1, 0], [0, 1, -0.3]]),
    ),
}


@pytest.mark.parametrize("aid", AIDS)
def test_each_aid_helps_at_any_attitude(aid):
    antenna = Rig(sensors.Position(1.0, offset=[-1, 0, 1]), every=50)
    scene = fly(IMU, loops, [antenna, AIDS[aid]], duration=40, rate=50)
    track, alone = follow(scene), follow(fly(IMU, loops, [antenna], duration=40, rate=50))
    assert turns(track, scene)[1000:].mean() < min(turns(alone, scene)[1000:].mean(), 3)
    assert misses(track, scene)[1000:].max() < 2.5 and track.inliers.mean() > 0.97


def test_fixes_without_heights_and_a_late_sensors_scale_still_show_the_heading():
    motion, flat = IMU + RandomWalk(1, 0, states="scale"), sensors.Position(0.5, states=["x", "y"])
    scene = fly(motion, eight, [Rig(flat, every=10)], duration=40, rate=50)
    late = sensors.Speed(100.0, scale="scale").reading(0.5, 0.0)
    track = ks.KalmanSAC(motion).run([*messages(scene), late])
    assert turns(track, scene)[-1] < 10 and track.std[-1, 8] < 0.2
    assert track.std[-1, -1] == pytest.approx(0.1, rel=0.01)


def test_first_samples_may_share_a_time():
    found = ks.KalmanSAC(IMU).step(IMU.control(np.arange(100) // 4 / 25, [STILL] * 100))
    assert_allclose(found.x[6:8], 0, atol=1e-9)


def test_smoothing_claims_no_attitude_before_the_first_sample():
    scene = fly(IMU, eight, [Rig(GPS, every=10)], duration=30, rate=50)
    smoothed = follow(replace(scene, controls=scene.controls[500:])).smooth()
    assert smoothed.std[:40, 8].min() > 1 > 10 * smoothed.std[500, 8]


def test_three_satellites_hold_a_tightly_coupled_track():
    motion, rng = Inertial() + Clock(q=0.01, q_drift=1e-4), np.random.default_rng(0)
    ways = np.arange(8) * 137.5, rng.uniform(20, 80, 8), 2.2e7
    seen = {"satellites": np.transpose(pymap3d.aer2ecef(*ways, *sky.ORIGIN))}
    mounted = {"origin": sky.ORIGIN, "offset": [0, 0, 1]}
    rigs = [
        Rig(sensors.Pseudorange(1.0, **mounted), every=50, **seen),
        Rig(sensors.RangeRate(0.05, **mounted), every=50, velocities=np.zeros((8, 3)), **seen),
    ]
    scene, ends = fly(motion, eight, rigs, duration=100, rate=50), []
    for count in 3, 0:
        records = [r.take(np.arange(count if r.reading.t > 40 else 8)) for r in scene.records]
        ends.append(misses(follow(replace(scene, records=records)), scene)[2000:].max())
    assert ends[0] < 10 < ends[1] / 3


def test_other_axes_and_units_and_blocks_give_the_same_track():
    other = Inertial(frame="frd", accel_unit="g", gyro_unit="deg/s")
    scene, turned = (
        fly(motion, eight, [Rig(GPS, every=20)], duration=20) for motion in (IMU, other)
    )
    assert turned.controls[0].u[2] < -0.5
    track = follow(scene)
    assert_allclose(follow(turned).x[-1], track.x[-1], atol=1e-6)
    block = IMU.control(scene.times, [control.u for control in scene.controls])
    thin = follow(replace(scene, controls=[block]))
    assert len(thin) == 101
    assert_array_equal(thin.x[-1], track.x[-1])


@pytest.mark.parametrize(
    ("sample", "cause"),
    [(STILL / 9.8, "accel_unit='g'"), (0 * STILL, "include gravity"), (-STILL, "frame='frd'")],
)
def test_wrong_gravity_is_an_error_that_changes_nothing(sample, cause):
    kf = ks.KalmanSAC(IMU)
    with pytest.raises(ValueError, match=cause):
        kf.step(IMU.control(np.arange(50) / 100, [sample] * 50))
    assert kf.t is None


def test_a_body_may_start_upside_down_if_it_says_so():
    x0, P0 = np.eye(18)[6] * np.pi, np.r_[[np.inf] * 6, 0.01, 0.01, [np.inf] * 10]
    found = ks.KalmanSAC(IMU, x0, P0).step(IMU.control(np.arange(50) / 100, [-STILL] * 50))
    assert abs(found.x[6]) == pytest.approx(np.pi) and abs(found.x[5]) < 1e-6


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Inertial(frame="fru"), "right-handed"),
        (lambda: Inertial("boat"), "vehicle must be"),
        (lambda: Clock() + IMU, "comes first"),
        (lambda: IMU.control(0.0, np.full(6, np.nan)), "finite"),
        (lambda: IMU.control(0.0, np.array([32767.0, 0, 0, 0, 0, 0])), "corrupt"),
        (lambda: IMU.control([1, 0], np.zeros((2, 6))), "rising"),
        (lambda: ks.KalmanSAC(RandomWalk(3, 1)).step(sensors.Speed(1).reading(0, 1)), "'vx'"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("stop", [0, 3, 777])
def test_a_checkpoint_goes_on_bit_for_bit(stop):
    motion = Inertial("car") + RandomWalk(1, 0.1, states="bias")
    steps = (scene := fly(motion, road, [Rig(GPS, every=50)], duration=30, rate=50)).steps(
        scene.records
    )
    kf = ks.KalmanSAC(motion)
    for step in steps[:stop]:
        kf.step(*step)
    kf.save("kf.npz")
    loaded = ks.KalmanSAC.load("kf.npz")
    for step in steps[stop:]:
        assert_array_equal(kf.step(*step).P, loaded.step(*step).P)


def test_a_reset_and_a_new_clock_keep_the_samples_going():
    kf = ks.KalmanSAC(IMU)
    kf.run(IMU.control(t, STILL) for t in 100 + np.arange(50) / 100)
    kf.reset(np.r_[5, 0, 0, 1, 0, 0, 0, 0, 2, np.zeros(9)], 0.01)
    kf.restart_clock(0.0)
    found = kf.step(IMU.control(np.arange(1, 101) / 100, [STILL] * 100))
    assert_allclose(found.x[:9], [6, 0, 0, 1, 0, 0, 0, 0, 2], atol=1e-9)
    assert_allclose(kf.forecast(2.0).x[0], 7)
