"""What a receiver says of its own error, and the noise that the command estimates."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from test_cli import in_empty_folder, track  # noqa: F401
from test_formats import sentence

import kalmansac as ks

T = np.arange(200.0)


def walk(std, seed=0):
    z = np.random.default_rng(seed).normal(np.c_[T, 0 * T], np.reshape(std, (-1, 1)))
    return pd.DataFrame({"time": T, "x": z[:, 0], "y": z[:, 1]})


def gga(second, quality=1, hdop=1.0):
    return sentence(f"GPGGA,1200{second:02}.00,4600.0,N,01400.0,E,{quality},9,{hdop},300,M,45,M,,")


def read_nmea(*lines):
    Path("log.nmea").write_text("\n".join(line.strip() for line in lines) + "\n")
    return ks.read("log.nmea")


@pytest.mark.parametrize("names", [["std"], ["Accuracy (m)"], ["sigma_x", "sigma_y"], ["hAcc"]])
def test_a_column_gives_each_row_its_deviation(names):
    std = np.where(T // 50 % 2, 30.0, 0.05)
    out = track(walk(std).assign(**dict.fromkeys(names, std)))
    assert out.outliers.sum() <= 2
    assert out.std_x[140] < min(0.1, out.std_x[190] / 5)
    assert (np.hypot(out.x - T, out.y) < out.bound).all()


def test_a_given_std_replaces_the_column():
    options = "--std", "1", "--q", "0.1"
    assert track(walk(1).assign(std=50), *options).equals(track(walk(1), *options))


def test_quality_hdop_and_gst_give_deviations():
    gst = sentence("GPGST,120003.00,1.0,0.5,0.3,10.0,0.4,0.3,0.9")
    log = read_nmea(gga(0), gga(1, hdop=3), gga(2, quality=4), gga(3), gst)
    assert_allclose(log.std, [[2, 2, 4], [6, 6, 12], [0.02, 0.02, 0.04], [0.3, 0.4, 0.9]])


@pytest.mark.parametrize("quality", [6, 7, 8])
def test_a_fix_that_was_not_measured_is_no_reading(quality):
    assert len(read_nmea(gga(0), gga(1, quality), gga(2, quality=4)).t) == 2
    fixes = pd.DataFrame({"time": T, "lat": 46 + T / 1e5, "lon": 14.0, "fix_quality": 1})
    fixes.loc[50, "fix_quality"] = quality
    track(fixes, "--rows", "rows.csv")
    assert np.flatnonzero(pd.read_csv("rows.csv").verdict == "skipped").tolist() == [50]


def test_each_object_gets_its_own_noise(capsys):
    track(pd.concat([walk(0.1).assign(tag="a"), walk(5).assign(tag="b")]), "--by", "tag")
    found = re.findall(r"noise of '.': --std (\S+)", capsys.readouterr().out)
    assert_allclose(np.array(found, float), [0.1, 5], rtol=0.25)


@pytest.mark.parametrize("rows", [1, 2, 3, 10])
def test_the_noise_is_found_with_any_number_of_rows(rows, capsys):
    track(pd.concat([walk(1, seed) for seed in range(rows)]))
    assert float(re.search(r"--std (\S+)", capsys.readouterr().out)[1]) == pytest.approx(1, 0.25)


def test_fixes_get_a_lasting_error_that_the_printed_options_reproduce(capsys):
    log = walk(0.2)
    log = pd.DataFrame({"time": T, "lat": log.y / 111e3 + 1, "lon": log.x / 111e3 + 1})
    out = track(log)
    assert 1.4 < out.std_east.iloc[-1] < 1.7
    assert track(log, *re.search("noise: (.*)", capsys.readouterr().out)[1].split()).equals(out)
