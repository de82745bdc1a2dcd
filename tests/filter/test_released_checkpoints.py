"""Checkpoints of format 3 open, and go on as the version that saved them did.

Their files in `checkpoints` were written by commit 14de30c, and must never be rewritten: a new
format adds files. Each was saved after the first part of a scene below. `reported.json` holds what
that commit reported at the save, and over the second part. So the scenes must not change either,
and they draw from `RandomState`, whose numbers are the same in every version of NumPy.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kalmansac as ks
from kalmansac import motion, sensors
from kalmansac.filter.state.snapshot import with_settings

FOLDER = Path(__file__).with_name("checkpoints")
GRAVITY = 9.80665


def shifted_car():
    """A car speeds up and weaves. Its fixes shift at 20 s, and it is saved between two of them."""
    rng = np.random.RandomState(1)
    model = motion.Inertial("car") + motion.RandomWalk(1, 0.01, states="temperature")
    gps = sensors.Position(0.5, name="gps")
    thermometer = sensors.Linear([[1.0]], 0.2, states="temperature", name="thermometer")
    place, speed, heading, dt = np.zeros(3), 5.0, 0.7, 0.02
    steps = []
    for k in range(1400):
        t = k / 50
        push, turn = 0.8 * np.cos(t / 4), 0.2 * np.sin(t / 2)
        felt = [push + 0.05, speed * turn, GRAVITY, 0.0, 0.002, turn]
        step = [model.control(t, rng.normal(felt, [0.1] * 3 + [0.005] * 3))]
        if k % 25 == 0:
            shift = np.array([9.0, -7.0, 0.0]) * (20 <= t < 26)
            step.append(gps.reading(t, rng.normal(place + shift, 0.5)))
        if k % 50 == 10:
            step.append(thermometer.reading(t, rng.normal(15 + t / 10, 0.2)))
        steps.append(step)
        course = heading + turn * dt / 2
        place = place + (speed + push * dt / 2) * dt * np.array([np.cos(course), np.sin(course), 0])
        speed, heading = speed + push * dt, heading + turn * dt
    return ks.KalmanSAC(model), steps[:1165], steps[1165:]


def levelling():
    """A tilted body stands still. It is saved after one fix, before its tilt is known."""
    rng = np.random.RandomState(2)
    model, gps = motion.Inertial(), sensors.Position(0.5, name="gps")
    roll, pitch = 0.3, -0.2
    up = [-np.sin(pitch), np.sin(roll) * np.cos(pitch), np.cos(roll) * np.cos(pitch)]
    felt = np.append(GRAVITY * np.array(up), np.zeros(3))
    steps = []
    for k in range(200):
        step = [model.control(k / 50, rng.normal(felt, [0.1] * 3 + [0.005] * 3))]
        if k % 25 == 5:
            step.append(gps.reading(k / 50, rng.normal([10, 20, 3], 0.5)))
        steps.append(step)
    return ks.KalmanSAC(model), steps[:15], steps[15:]


def lasting_ranges():
    """A robot drives in a circle. One anchor is blocked, and the odometry stops at the save."""
    rng = np.random.RandomState(3)
    model = motion.Wheeled(1e-3, 1e-4, timeout=0.5)
    radio = sensors.Range(0.2, lasting=(0.15, 20), name="radio")
    anchors = np.array([[-15, -10], [15, -10], [15, 20], [-15, 20], [0, 25]])
    ids, biases = np.array([*"ABCDE"]), rng.normal(0, 0.15, 5)
    steps = []
    for k in range(75):
        t = k / 5
        place = 5 * np.array([np.sin(t / 5), 1 - np.cos(t / 5)])
        ranges = rng.normal(np.linalg.norm(place - anchors, axis=1) + biases, 0.13)
        ranges[2] += 3.0 * (55 <= k < 66)
        heard = np.arange(5) != k % 5
        step = [radio.reading(t, ranges[heard], anchors=anchors[heard], ids=ids[heard])]
        if not 59 <= k < 64:
            step.append(model.control(t, rng.normal([1.0, 0.2], 0.02)))
        steps.append(step)
    return ks.KalmanSAC(model, [0, 0, 0], [1, 1, 0.1]), steps[:60], steps[60:]


def many_targets():
    """A camera that tells classes and a radar that does not. A fourth target comes late."""
    rng = np.random.RandomState(4)
    camera, radar = sensors.Position(0.3, name="camera"), sensors.Position(0.6, name="radar")
    starts = np.array([[0, 0], [40, 5], [10, 40], [-20, 30]])
    velocities = np.array([[1, 0.5], [-1, 0.4], [0.2, -1], [1, 0]])
    classes = np.array(["car", "bus", "car", "bicycle"])
    steps = []
    for t in range(35):
        places, present = starts + t * velocities, np.array([True, True, True, t >= 24])
        seen, echoed = (rng.random_sample((2, 4)) < 0.9) & present
        echoes = np.vstack([rng.normal(places[echoed], 0.6), rng.uniform(-20, 60, (3, 2))])
        image = camera.reading(t, rng.normal(places[seen], 0.3), classes=classes[seen])
        steps.append([image, radar.reading(t, echoes)])
    return ks.MultiTracker(motion.ConstantVelocity(2, 0.02)), steps[:25], steps[25:]


def live_fixes():
    """Geodetic fixes, with a wild one on each side of the save."""
    rng = np.random.RandomState(5)
    lines = []
    for t in range(40):
        north, east, up = rng.normal([4 * t + 300 * (t in (12, 33)), 3 * t, 300], 2)
        fix = {"latitude": 46 + north / 111e3, "longitude": 14 + east / 77e3, "height": up}
        lines.append({"time": t} | {name: round(value, 8) for name, value in fix.items()})
    return [], lines[:30], lines[30:]


def live_fleet():
    """Three vehicles report in turn."""
    rng = np.random.RandomState(6)
    lines = []
    for t in range(72):
        vehicle = t % 3
        x, y = rng.normal([100 * vehicle + t, vehicle * t + 80 * (t in (20, 64))], 1).round(3)
        lines.append({"time": t, "vehicle": "abc"[vehicle], "x": x, "y": y})
    return ["--by", "vehicle", "--q", "0.01"], lines[:60], lines[60:]


def describe_estimate(estimate):
    return {
        "t": estimate.t,
        "x": estimate.x.tolist(),
        "P": estimate.P.tolist(),
        "status": str(estimate.status),
        "resets": estimate.resets,
        "inliers": estimate.inliers.tolist(),
        "health": {name: health._asdict() for name, health in estimate.health.items()},
    }


def describe_frame(frame):
    names = "ids", "x", "P", "existence", "classes", "labels"
    return {"t": frame.t} | {name: getattr(frame, name).tolist() for name in names}


def go_on(kf, steps):
    """The estimate after each step that has a reading."""
    estimates = [kf.step(*step) for step in steps]
    return [describe_estimate(estimate) for estimate in estimates if estimate.readings]


def stream(lines, options, checkpoint):
    """The live command's output, in order of time."""
    command = [sys.executable, "-m", "kalmansac", "stream", *options, "--checkpoint", checkpoint]
    text = "\n".join(map(json.dumps, lines))
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    return sorted(map(json.loads, done.stdout.splitlines()), key=lambda line: line["time"])


def as_released(scene):
    """Its filter, without the noise for an IMU's curvature, which that commit's model lacked."""
    kf = ks.KalmanSAC.load(path_of(scene))
    kf._snapshot = with_settings(kf._snapshot, curving=0.0)
    return kf


def reported(scene):
    return json.loads((FOLDER / "reported.json").read_text())[scene.__name__]


def path_of(scene):
    return FOLDER / f"{scene.__name__}.npz"


def assert_same(found, recorded, tolerance, where=""):
    """Whatever was recorded is still reported. A later version may report more."""
    if isinstance(recorded, dict):
        for name, value in recorded.items():
            assert_same(found[name], value, tolerance, f"{where}.{name}")
    elif isinstance(recorded, list):
        assert len(found) == len(recorded), where
        for k, value in enumerate(recorded):
            assert_same(found[k], value, tolerance, f"{where}[{k}]")
    elif isinstance(recorded, float):
        assert found == pytest.approx(recorded, rel=0, abs=tolerance), where
    else:
        assert found == recorded, where


def assert_same_moments(found, recorded, tolerance):
    """Both x and P agree to this fraction of the recorded deviations."""
    std = np.sqrt(np.diag(recorded["P"]))
    assert_allclose(np.subtract(found["x"], recorded["x"]) / std, 0, atol=tolerance)
    assert_allclose(np.subtract(found["P"], recorded["P"]) / np.outer(std, std), 0, atol=tolerance)


def assert_same_estimate(found, recorded, tolerance):
    assert_same_moments(found, recorded, tolerance)
    for name in "t", "status", "resets", "inliers", "health":
        assert_same(found[name], recorded[name], tolerance, f"{name} at {recorded['t']}")


@pytest.mark.parametrize("scene", [shifted_car, levelling, lasting_ranges])
def test_a_filter_opens_as_it_was_saved(scene):
    kf = ks.KalmanSAC.load(path_of(scene))
    assert kf.motion == scene()[0].motion
    assert_same_estimate(describe_estimate(kf.forecast(kf.t)), reported(scene)["saved"], 1e-9)


def test_a_car_of_format_4_opens_as_it_was_saved():
    """Commit 9d4df2b wrote these two files."""
    kf = ks.KalmanSAC.load(FOLDER / "format_4_car.npz")
    recorded = json.loads((FOLDER / "format_4_car.json").read_text())
    assert_same_estimate(describe_estimate(kf.forecast(kf.t)), recorded, 1e-9)


def test_a_filter_goes_on_as_it_did():
    """With an IMU, the order in which hypotheses are made may change the result a little."""
    estimates = go_on(as_released(levelling), levelling()[2])
    for found, recorded in zip(estimates, reported(levelling)["later"], strict=True):
        assert_same_estimate(found, recorded, 0.05)


def test_a_car_goes_on_with_more_room_for_sideslip():
    """That moves the track by a fraction of its deviation, and changes no verdict."""
    estimates = go_on(as_released(shifted_car), shifted_car()[2])
    for found, recorded in zip(estimates, reported(shifted_car)["later"], strict=True):
        assert_same_moments(found, recorded, 0.25)
        for name in "t", "status", "resets", "inliers":
            assert found[name] == recorded[name]
        assert found["health"]["gps"]["mode"] == recorded["health"]["gps"]["mode"]


def test_lasting_errors_that_were_only_considered_go_on_to_be_estimated():
    """That moves the track by less than its deviation, and changes no verdict."""
    kf = ks.KalmanSAC.load(path_of(lasting_ranges))
    estimates = go_on(kf, lasting_ranges()[2])
    for found, recorded in zip(estimates, reported(lasting_ranges)["later"], strict=True):
        assert_same_moments(found, recorded, 1.0)
        for name in "t", "status", "resets", "inliers":
            assert found[name] == recorded[name]
    assert "error of C" in estimates[-1]["health"]["radio"]["variables"]


def test_many_targets_open_as_they_were_saved_and_go_on():
    _, _, later = many_targets()
    tracker, recorded = ks.MultiTracker.load(path_of(many_targets)), reported(many_targets)
    assert_same(describe_frame(tracker.forecast(tracker.t)), recorded["saved"], 1e-9)
    assert_same([describe_frame(tracker.step(*step)) for step in later], recorded["later"], 1e-6)


def test_the_live_command_s_file_opens_as_a_filter():
    kf = ks.KalmanSAC.load(path_of(live_fixes))
    assert_same_estimate(describe_estimate(kf.forecast(kf.t)), reported(live_fixes)["saved"], 1e-9)


@pytest.mark.parametrize("scene", [live_fixes, live_fleet])
def test_the_live_command_skips_what_it_has_had_and_goes_on(scene, tmp_path):
    options, earlier, later = scene()
    checkpoint = shutil.copy(path_of(scene), tmp_path)  # the command writes to it
    assert_same(stream(earlier + later, options, checkpoint), reported(scene)["later"], 1e-6)
