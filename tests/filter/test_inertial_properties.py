"""What must hold on any trip with an IMU: good fixes win, truth does no harm, and P is honest."""

import numpy as np
import pytest
from flights import eight

import kalmansac as ks
from kalmansac import sensors
from kalmansac._math.calculus import wrap
from kalmansac.motion import Inertial
from kalmansac.sim import Rig, fly

RATE = 50


def road(rng):
    """A winding one, at a speed that varies about some value from 2 to 25 m/s."""
    speed, phase, start = rng.uniform(2, 25), rng.uniform(0, 6), rng.uniform(-3, 3)
    turn = np.array([[np.cos(start), -np.sin(start)], [np.sin(start), np.cos(start)]])

    def path(t):
        along = speed * (t + 1.5 * np.sin(t / 5 + phase))
        aside, slope = 3 * speed * np.sin(along / speed / 6), np.cos(along / speed / 6) / 2
        return *turn @ [along, aside], 0.0, 0.0, 0.0, start + np.arctan(slope)

    return path


def trip(seed, duration, rigs=(), white=0.5):
    """Every other one is a car's. It returns the scene, the IMU's samples and the fixes."""
    rng = np.random.default_rng(seed)
    motion, path = (Inertial("car"), road(rng)) if seed % 2 else (Inertial(), eight)
    gps = Rig(sensors.Position(white, name="gps"), every=int(rng.choice([5, 10, 50])))
    scene = fly(motion, path, [gps, *rigs], duration=duration, rate=RATE, seed=seed)
    samples = np.array([control.u for control in scene.controls])
    return scene, samples, [record.reading for record in scene.records]


def errors(scene, samples, readings, kept=slice(None)):
    """The horizontal distances at the times of the estimates, and the track."""
    block = scene.motion.control(scene.times[kept], samples[kept])
    track = ks.KalmanSAC(scene.motion).run([block, *readings])
    truth = scene.truth[np.rint(track.t * RATE).astype(int)]
    return np.linalg.norm(track.x[:, :2] - truth[:, :2], axis=1), track


def spoiled(kind, rng, scene, samples, fixes):
    """From the 15th to the 25th second at most."""
    start, size = rng.uniform(15, 23), np.exp(rng.uniform(np.log(4), np.log(200)))
    during, kept = (scene.times > start) & (scene.times < 25), slice(None)
    aside = size * np.array([np.cos(start), np.sin(start), 0])
    if kind == "began shifted":
        fixes = [r._replace(z=r.z + aside * (r.t < 25)) for r in fixes]
    if kind == "fixes crept away":
        fixes = [r._replace(z=r.z + aside * (r.t < 25) * max(r.t - 10, 0) / 15) for r in fixes]
    if kind == "gap, and a shift":
        kept = ~during
        fixes = [r._replace(z=r.z + aside * (start < r.t < 25)) for r in fixes]
    if kind == "spun":
        samples[during, 5] += rng.uniform(-3, 3) / (25 - start)
    if kind == "garbage":
        samples[during] += rng.normal(0, [3, 3, 3, 0.2, 0.2, 0.5])
    return samples, fixes, kept


TROUBLES = "began shifted", "fixes crept away", "gap, and a shift", "spun", "garbage"


@pytest.mark.parametrize("seed", range(10))
def test_good_fixes_win_within_40_seconds_whatever_came_before(seed):
    scene, samples, fixes = trip(seed, duration=70)
    trouble, rng = TROUBLES[seed // 2 % 5], np.random.default_rng(seed)
    distances, track = errors(scene, *spoiled(trouble, rng, scene, samples, fixes))
    assert distances[track.t > 65].max() < 2.5


@pytest.mark.parametrize("seed", range(6))
def test_more_fixes_or_another_good_sensor_do_no_harm(seed):
    other = [sensors.Velocity(0.2), sensors.Position(1.0, states=["x", "y"]), sensors.Heading(0.05)]
    scene, samples, readings = trip(seed, 50, [Rig(other[seed % 3], every=25)])
    fixes = [reading for reading in readings if reading.sensor.name == "gps"]
    figures = []
    for given in fixes[::2], fixes, readings:
        distances, track = errors(scene, samples, given)
        scored = np.isin(track.t, [fix.t for fix in fixes[::2]]) & (track.t > 10)
        figures.append(np.sqrt(np.mean(distances[scored] ** 2)))
    assert figures[2] < 1.15 * figures[1] < 1.15**2 * figures[0]


@pytest.mark.parametrize("states", [None, ["x", "y"]])
@pytest.mark.parametrize("shifting", ["gps", "second"])
def test_any_sensor_of_the_position_may_shift(shifting, states):
    second = sensors.Position(0.5, states=states, name="second")
    scene, samples, readings = trip(0, 30, [Rig(second, every=10)])
    for k, r in enumerate(readings):
        if r.sensor.name == shifting and r.t > 22:
            readings[k] = r._replace(z=r.z + [15, 0, 0][: r.z.size])
    distances, track = errors(scene, samples, readings)
    assert distances[track.t > 15].max() < 1.5
    assert [*track._estimates][-1].health[shifting].mode == "shifted"


@pytest.mark.parametrize("gap", [0.3, 0.7, 2.0])
def test_smoothing_across_a_gap_in_the_samples_keeps_p_positive(gap):
    scene = fly(Inertial(), eight, [Rig(sensors.Position(0.5), every=50)], duration=24, rate=RATE)
    controls = [control for control in scene.controls if not 20.2 < control.t < 20.2 + gap]
    fixes = [record.reading for record in scene.records]
    P = ks.KalmanSAC(scene.motion).run(controls + fixes).smooth().P
    assert (P.diagonal(axis1=1, axis2=2) > 0).all()


def normalised_errors(seed):
    """The NEES of the attitude and of the biases, for each degree of freedom, from 10 s on."""
    scene, samples, fixes = trip(seed, 40)
    track = errors(scene, samples, fixes)[1]
    error = track.x - scene.truth[np.rint(track.t * RATE).astype(int)]
    error[:, 6:9] = wrap(error[:, 6:9], 2 * np.pi)
    found = []
    for own in slice(6, 9), slice(9, 15):
        e, P = error[track.t >= 10, own], track.P[track.t >= 10, own, own]
        found.append(np.mean(e * np.linalg.solve(P, e[..., None])[..., 0]))
    return found


def test_the_attitude_and_the_biases_are_as_wrong_as_p_says():
    means = np.mean([normalised_errors(seed) for seed in range(12)], axis=0)
    assert ((means > 0.4) & (means < 1.8)).all(), means
