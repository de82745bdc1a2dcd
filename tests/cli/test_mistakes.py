"""The command names what is wrong with an IMU's config, and is silent if nothing is."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import track
from flights import GPS

from kalmansac.filter.tuning.alignment import Alignment, align
from kalmansac.motion import Inertial
from kalmansac.sensors import Position
from kalmansac.setup.build import Models
from kalmansac.setup.mistakes import likeliest_mistake
from kalmansac.sim import Rig, fly

pytestmark = pytest.mark.usefixtures("in_empty_folder")

CONFIG = """
motion = {model = "Inertial", vehicle = "car"}
imu.file = "imu.csv"
sensors = [
    {model = "Position", file = "gps.csv", std = 0.5},
    {model = "Heading", file = "compass.csv", std = 0.02, name = "compass"},
]
"""


def road(t):
    s = 8 * t + 10 * np.sin(t / 3)
    return s, 30 * np.sin(s / 40), 0.0, 0.0, 0.0, np.arctan(0.75 * np.cos(s / 40))


@functools.cache
def drive():
    """The scene, its samples, and the times and values of its fixes."""
    scene = fly(Inertial("car"), road, [Rig(GPS, every=25)], duration=30, rate=50)
    u, t = np.array([control.u for control in scene.controls]), scene.times[::25]
    return scene, u, t, np.vstack([record.reading.z for record in scene.records])


def said(capsys, samples=np.array, headings=np.array, fixes=np.array, config=CONFIG):
    """What the command prints of a drive whose values have been through these functions."""
    scene, u, t, z = drive()
    compass = headings(np.random.default_rng(0).normal(scene.truth[::25, 8], 0.02))
    imu = pd.DataFrame(samples(u), columns=["ax", "ay", "az", "gx", "gy", "gz"])
    imu.assign(time=scene.times).to_csv("imu.csv", index=False)
    pd.DataFrame(fixes(z), columns=[*"xyz"]).assign(time=t).to_csv("gps.csv", index=False)
    pd.DataFrame({"time": t, "heading": compass}).to_csv("compass.csv", index=False)
    Path("car.toml").write_text(config)
    track("--config", "car.toml", "--rate", "10")
    return capsys.readouterr().out


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        ({"samples": lambda u: u * [1, 1, 1, 57.3, 57.3, 57.3]}, 'gyro_unit = "deg/s"'),
        ({"samples": lambda u: u[:, [1, 0, 2, 4, 3, 5]] * [-1, 1, 1, -1, 1, 1]}, 'frame = "rfu"'),
        ({"headings": lambda h: np.pi / 2 - h}, "'compass' seems to be clockwise from north"),
        ({"headings": lambda h: h - np.pi / 2}, "to be counter-clockwise from north"),
    ],
)
def test_a_mistake_is_named(mistake, advice, capsys):
    assert advice in said(capsys, **mistake)


@pytest.mark.parametrize("delay", [0.0, 0.8])
@pytest.mark.parametrize(("frame", "quarters"), [("flu", 0), ("lbu", 1), ("bru", 2), ("rfu", 3)])
def test_even_late_fixes_show_the_way_that_a_car_goes(frame, quarters, delay):
    scene, u, t, z = drive()
    fixes = np.column_stack([t + delay, z[:, :2]])
    found = align(Inertial("car", frame=frame), scene.times, u, fixes, None)
    assert found.quarters == quarters


@pytest.mark.parametrize(("quarters", "named"), [(0, False), (1, True)])
def test_a_likelier_frame_is_named_only_if_the_fixes_bear_it_out(quarters, named, monkeypatch):
    class Lucky:
        def follow(self, motion, change):
            return 1000.0 * (motion.frame == "rfu")

    monkeypatch.setattr("kalmansac.setup.mistakes.log_likelihood", float)
    models = Models((Inertial("car"),), [Position(1.0)], {}, (), {})
    advice = likeliest_mistake(models, Lucky(), drive()[1], {"gps": Alignment(quarters=quarters)})
    assert bool(advice) == named


@pytest.mark.parametrize("stated", ["", ", accel_noise = 0.02"])
def test_vibration_is_reported_only_against_a_stated_noise(stated, capsys):
    def shaken(u):
        return u + np.random.default_rng(0).normal(size=u.shape) * [3, 3, 3, 0, 0, 0]

    text = said(capsys, shaken, config=CONFIG.replace('"car"', '"car"' + stated))
    assert ("noisier" in text) == bool(stated)


def test_a_sound_log_gets_no_warning(capsys):
    assert "warning" not in (text := said(capsys)) and "shifted" not in text


def test_shifted_fixes_are_reported_as_such(capsys):
    aside = np.outer((np.arange(60) > 30) & (np.arange(60) < 50), [0, 20, 0])
    text = said(capsys, fixes=lambda z: z + aside)
    assert "a sensor was shifted for about" in text and "warning" not in text
