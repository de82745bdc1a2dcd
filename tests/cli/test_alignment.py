"""The delay and the lever arm of fixes beside an IMU: found from a log, and named in a live run."""

import functools
import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import fed, track
from flights import GPS
from scipy.spatial.transform import Rotation

from kalmansac.cli.aligning import aligned
from kalmansac.cli.config import plan_from_config
from kalmansac.filter.tuning.alignment import Alignment, align
from kalmansac.motion import Inertial
from kalmansac.setup.config import read_config
from kalmansac.sim import Rig, fly

pytestmark = pytest.mark.usefixtures("in_empty_folder")

IMU, AXES = Inertial(accel_noise=0.005, gyro_noise=2e-4), ["ax", "ay", "az", "gx", "gy", "gz"]
CONFIG = """
motion = {{model = "Inertial"}}
imu.file = "imu.csv"
sensors = [{{model = "Position", file = "gps.csv", name = "gps", std = 0.1{}}}]
"""


def wander(t):
    x, y = 9 * np.sin(t / 2.3) + 2 * t, 7 * np.sin(t / 1.7 + np.sin(t / 9))
    return x, y, 0.0, 0.1 * np.sin(t), 0.1 * np.cos(t / 2), 1.5 * np.sin(t / 1.3)


def cruise(t):
    return 20 * t, 0.0, 0.0, 0.0, 0.0, 0.0


def park(t):
    return (0.0,) * 6


@functools.cache
def flight(path):
    return fly(IMU, path, [Rig(GPS, every=10_000)], duration=130, rate=20)


def logs(path=wander, delay=0.0, arm=(0.0, 0.0, 0.0)):
    """The times, the samples, and fixes at 2 Hz as rows of time, x and y."""
    scene = flight(path)
    truth = scene.truth[::10]
    places = truth[:, :3] + Rotation.from_euler("xyz", truth[:, 6:9]).apply(arm)
    places = np.random.default_rng(0).normal(places[:, :2], 0.1)
    samples = np.array([control.u for control in scene.controls])
    return scene.times, samples, np.column_stack([scene.times[::10] + delay, places])


def tables(times, samples, fixes):
    imu = pd.DataFrame(samples, columns=AXES).assign(time=times)
    return imu, pd.DataFrame(fixes, columns=["time", "x", "y"])


def tracked(logs, capsys, settings=""):
    for name, table in zip(("imu.csv", "gps.csv"), tables(*logs), strict=True):
        table.to_csv(name, index=False)
    Path("run.toml").write_text(CONFIG.format(settings))
    return track("--config", "run.toml", "--save-config", "saved.toml"), capsys.readouterr().out


def logged(logs, seconds, settings=""):
    """What the live command says of the first seconds. The fixes come 0.3 s after their stamps."""
    imu, gps = (own[own.time < seconds].to_dict("records") for own in tables(*logs))
    rows = sorted(imu + gps, key=lambda row: row["time"] + 0.3 * ("x" in row))
    Path("run.toml").write_text(CONFIG.format(', states = ["x", "y"]' + settings))
    return fed(map(json.dumps, rows), "--config", "run.toml", "--rate", 1)[1]


def advised_delays(text):
    return [float(value) for value in re.findall(r"give that sensor delay = (\S+)", text)]


def test_both_are_found_despite_wild_fixes_and_gaps():
    times, samples, fixes = logs(delay=-0.7, arm=(1.0, -0.5, 0.0))
    rng = np.random.default_rng(0)
    wild = rng.random(len(fixes)) < 0.1
    fixes[wild, 1:] += rng.normal(size=(wild.sum(), 2)) * 10 ** rng.uniform(1, 6, (wild.sum(), 1))
    fixes[100:110, 1:] = np.nan
    kept = (times < 31) | (times > 33)
    delay, (forward, left), _ = align(IMU, times[kept], samples[kept], fixes, None)
    assert delay[0] == pytest.approx(-0.7, abs=0.03)
    assert (forward[0], left[0]) == pytest.approx((1.0, -0.5), abs=0.15)


@pytest.mark.parametrize(("path", "delay"), [(wander, 0.0), (cruise, 0.5), (park, 0.5)])
def test_nothing_is_found_where_nothing_shows(path, delay):
    assert align(IMU, *logs(path, delay), None) == Alignment()


@pytest.mark.parametrize("delay", [0.0, 1.0])
def test_a_delay_shows_through_errors_that_the_path_does_not_halve(delay):
    times, samples, fixes = logs(delay=delay)
    fixes[:, 1:] += np.random.default_rng(0).normal(0, 2.5, (len(fixes), 2))
    found, *_ = align(IMU, times, samples, fixes, None)
    assert found[0] == pytest.approx(delay, abs=0.2) if delay else found is None


@pytest.mark.parametrize("delay", [0.0, 1.0])
def test_sparse_fixes_take_the_clock_that_they_agree_with(delay):
    imu, gps = tables(*logs(delay=1.0))
    imu.to_csv("imu.csv", index=False)
    gps.to_csv("gps.csv", index=False)
    tables(*logs(delay=delay))[1][::7].to_csv("sparse.csv", index=False)
    Path("run.toml").write_text(CONFIG.format('}, {model = "Position", file = "sparse.csv"'))
    plan = aligned(plan_from_config(read_config(Path("run.toml")))).plan
    delays = [log.delay - plan.odometry.delay for log in plan.readings]
    assert delays == pytest.approx([1.0, delay], abs=0.03)


def test_the_track_keeps_the_clock_of_the_fixes_and_the_saved_config_has_both(capsys):
    out, text = tracked(logs(delay=0.6, arm=(1.0, 0.0, 0.0)), capsys)
    assert "found gps: delay" in text and "gps: offset forward" in text and "warning" not in text
    out = out[out.time > 30]
    x, y, *_ = wander(out.time - 0.6)
    assert np.hypot(out.x - x, out.y - y).median() < 0.2
    (saved,) = tomllib.loads(Path("saved.toml").read_text())["sensors"]
    assert [saved["delay"], *saved["offset"]] == pytest.approx([0.6, 1.0, 0.0], abs=0.1)


@pytest.mark.parametrize(("delay", "settings"), [(0.6, ", delay = 0.2"), (18.0, "")])
def test_a_delay_that_is_not_adopted_is_named(delay, settings, capsys, monkeypatch):
    monkeypatch.setattr("kalmansac.setup.mistakes.likeliest_mistake", lambda *_: None)  # for speed
    _, text = tracked(logs(delay=delay), capsys, settings)
    assert advised_delays(text) == pytest.approx([delay], abs=0.03) and "found" not in text


def test_a_stream_names_a_delay():
    assert advised_delays(logged(logs(delay=0.6), 130)) == pytest.approx([0.6], abs=0.03)


def test_a_stream_names_a_unit_once():
    times, samples, fixes = logs()
    samples[:, 3:] = np.degrees(samples[:, 3:])
    assert logged((times, samples, fixes), 65).count('gyro_unit = "deg/s"') == 1


def test_a_gentle_gyroscope_is_not_blamed_for_other_trouble():
    times, samples, fixes = logs(cruise)
    samples[:, 3] += 0.3 * np.sin(times)  # a roll that never happened
    assert "gyro_unit" not in logged((times, samples, fixes), 35)


def test_a_sound_stream_logs_only_its_counts():
    assert "received" in logged(logs(), 130).splitlines()[0]
