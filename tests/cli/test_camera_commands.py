"""A camera's tables and messages, through both commands."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import fed, table_of, track
from numpy.testing import assert_allclose

import kalmansac as ks
from kalmansac.cli import main
from kalmansac.node.preparing import rig_of
from kalmansac.setup.config import read_config

pytestmark = pytest.mark.usefixtures("in_empty_folder")

K, BASELINE, FRAMES, SEEN = [[400, 0, 320], [0, 400, 240], [0, 0, 1]], 0.3, 12, 24
LENS = f'[[sensors]]\nmodel = "Camera"\nfile = "features.csv"\nK = {K}\n'
BODY = 'motion = {model = "RigidBody"}\n'
PAIR = f"{LENS}baseline = {BASELINE}\n"
GPS = '[[sensors]]\nmodel = "Position"\nfile = "gps.csv"\nstd = 1.0\n'
STEREO, DEPTH = ["time", "id", "u", "v", "u_right"], ["time", "id", "u", "v", "depth"]
MAPPED = ["time", "u", "v", "landmark_x", "landmark_y", "landmark_z"]
XYZ, CONFIG = ["x", "y", "z"], ("--config", "camera.toml")


def features():
    """From a body that goes along x at 1 m/s. Each frame after the first has one new feature."""
    rng = np.random.default_rng(0)
    points = rng.uniform([5, -3, -2], [12, 3, 2], (FRAMES + SEEN, 3))
    frames = np.arange(FRAMES).repeat(SEEN)
    t, ids = frames / 10, frames + np.tile(np.arange(SEEN), FRAMES)
    x, y, z = points[ids].T
    u, v, depth = 320 - 400 * y / (x - t), 240 - 400 * z / (x - t), x - t
    pixels = np.array([u, v, u - 400 * BASELINE / depth]) + rng.normal(0, 0.2, (3, len(t)))
    columns = [t, ids, *pixels.round(2), depth.round(3), x.round(3), y.round(3), z.round(3)]
    return pd.DataFrame(dict(zip([*STEREO, "depth", *MAPPED[3:]], columns, strict=True)))


def tracked(table, *options, config=BODY + PAIR):
    table.to_csv("features.csv", index=False)
    Path("camera.toml").write_text(config)
    return track(*CONFIG, *options)


def one_to_a_line(table):
    return [json.dumps(row.dropna().to_dict()) for _, row in table.astype(object).iterrows()]


def as_objects(table):
    return [frame.to_json(orient="records") for _, frame in table.groupby("time")]


def as_columns(table):
    return [json.dumps(frame.to_dict("list") | {"time": t}) for t, frame in table.groupby("time")]


def live(lines, *options):
    out, said = fed(lines, *CONFIG, *options)
    return table_of(out).drop_duplicates("time", keep="last"), said


def assert_same(ours, theirs):
    columns = [*XYZ, "heading", "inliers", "outliers"]
    assert_allclose(ours[columns].astype(float), theirs[columns].astype(float), atol=1e-6)


@pytest.mark.parametrize("columns", [STEREO, DEPTH, MAPPED])
def test_a_table_gives_the_librarys_track(columns):
    table, stereo = features(), columns == STEREO
    camera, readings = ks.sensors.Camera(K, BASELINE if stereo else None), []
    for t, frame in table.groupby("time"):
        given = {"landmarks": frame[MAPPED[3:]]} if columns == MAPPED else {"ids": frame.id}
        given |= {"depths": frame.depth} if columns == DEPTH else {}
        readings.append(camera.reading(t, frame[STEREO[2 : 4 + stereo]], **given))
    out = tracked(table[columns], "--plot", "out.png", config=BODY + (PAIR if stereo else LENS))
    assert_same(out, ks.KalmanSAC(ks.motion.RigidBody()).run(readings).to_frame())


def test_other_spellings_and_another_order_give_the_same_rows():
    table = features()[DEPTH + STEREO[-1:]]
    names = {"id": "Track ID", "u": "uL", "v": "v (px)", "u_right": "uR"}
    for columns in STEREO, DEPTH:
        other = table[columns].astype(float).sort_values("id").rename(columns=names)
        if columns == DEPTH:
            other["depth_mm"] = 1000 * other.pop("depth")
        ours, theirs = (ks.read(own, ks.sensors.Camera) for own in (other, table[columns]))
        assert_allclose(ours.z, theirs.z)
        assert_allclose(ours.arguments.get("depths", 0), theirs.arguments.get("depths", 0))
        assert ours.ids.tolist() == theirs.ids.tolist()


def test_bad_rows_and_new_features_are_skipped_and_unmatched_ones_are_kept(capsys):
    table = features()[STEREO].astype(object)
    last = len(table) - SEEN
    table.loc[last, "u"], table.loc[last + 1, "id"] = "oops", None
    table.loc[last + 2, "u_right"], table.loc[last + 3, "u_right"] = None, -1
    tracked(table, "--rows", "rows.csv")
    verdicts, (out, said) = pd.read_csv("rows.csv").verdict, capsys.readouterr()
    assert verdicts[last : last + 4].tolist() == ["skipped", "skipped", "inlier", "inlier"]
    assert f"{SEEN + FRAMES - 1 + 2} rows skipped" in out
    assert "noise" not in out
    assert "'oops' is not a number" in said
    assert "names no feature" in said
    assert "several targets" not in said


@pytest.mark.parametrize(
    ("columns", "config", "words"),
    [
        (STEREO[:4], BODY + PAIR, "needs a column u_right or depth"),
        (["time", "u", "v", "u_right"], BODY + PAIR, "no column 'id'"),
        (MAPPED[:5], BODY + PAIR, "no column 'landmark_z'"),
        (STEREO, BODY + LENS, "without a baseline"),
        (STEREO, BODY + LENS.partition("K =")[0], "'K' is missing"),
        (STEREO, 'motion = {model = "ConstantVelocity", dims = 3}\n' + PAIR, "motion in space"),
    ],
)
def test_a_mistake_is_named(columns, config, words, capsys):
    features()[columns].to_csv("features.csv", index=False)
    Path("camera.toml").write_text(config)
    assert main(["track", *CONFIG]) == 1
    assert words in capsys.readouterr().err


@pytest.mark.parametrize("spelled", [one_to_a_line, as_objects, as_columns])
@pytest.mark.parametrize("columns", [STEREO, DEPTH, MAPPED])
def test_messages_give_the_tables_track(spelled, columns):
    table = features()[columns]
    if columns != MAPPED:
        table.iloc[40::7, -1] = np.nan
    expected, (out, said) = tracked(table), live(spelled(table))
    assert_same(out, expected)
    assert f"{FRAMES} stepped, 0 late, 0 dropped, 0 malformed" in said
    assert "targets" not in said


def test_a_frame_is_whole_even_if_its_parts_are_stepped_apart():
    table = features()[STEREO]
    table.to_csv("second.csv", index=False)
    both = BODY + PAIR + PAIR.replace("features", "second")
    expected, lines = tracked(table, config=both), []
    for _, frame in table.groupby("time"):
        for part in frame[:10], frame[10:]:
            lines += [as_objects(part.assign(sensor=f"sensor {k}"))[0] for k in (1, 2)]
    assert_same(live(lines, "--lateness", "0")[0], expected)


def test_a_bad_message_costs_its_own_row():
    table = features()[STEREO]
    expected = tracked(table.drop([50, 100]))
    table = table.astype(object)
    table.loc[50, "v"], table.loc[100, "id"] = "oops", None
    uneven = json.dumps({"time": 9, "id": [1], "u": [1, 2], "v": [1, 2]})
    out, said = live([*as_columns(table), uneven])
    assert_same(out, expected)
    assert "3 malformed" in said
    assert "differ in length" in said
    assert said.count("has a u_right or a depth") == 0
    assert live(as_objects(features()[STEREO[:4]]))[1].count("has a u_right or a depth") == 1


def test_a_resumed_run_knows_the_last_frames_features():
    table = features()[STEREO]
    expected, lines = tracked(table), as_objects(table)
    live(lines[:6], "--checkpoint", "camera.npz")
    assert_same(live(lines, "--checkpoint", "camera.npz")[0], expected[6:])


def test_an_imu_and_fixes_go_beside_it_and_the_saved_config_runs_live():
    table, t = features()[STEREO], np.arange(-10, 115) / 100
    imu = pd.DataFrame({"time": t, "ax": 0, "ay": 0, "az": 9.81, "gx": 0, "gy": 0, "gz": 0})
    fixes = pd.DataFrame({"time": [0.3, 0.6, 0.9], "lat": 50.0, "lon": [8, 8.000004, 8.000008]})
    imu.to_csv("imu.csv", index=False)
    fixes.assign(height=3.0).to_csv("gps.csv", index=False)
    config = f'motion = {{model = "Inertial"}}\nimu = {{file = "imu.csv"}}\n{PAIR}delay = 0.005\n'
    out = tracked(table, "--save-config", "saved.toml", config=config + GPS)
    assert out.latitude.isna().tolist() == (out.time < 0.3).tolist()

    Path("saved.toml").replace("camera.toml")
    lines = [line for own in (table, imu, fixes.assign(height=3.0)) for line in one_to_a_line(own)]
    last = live(sorted(lines, key=lambda line: json.loads(line)["time"]))[0].iloc[-1]
    assert_allclose([last.latitude, last.longitude], out[["latitude", "longitude"]].iloc[-1], 1e-9)
    assert len(track(*CONFIG, "--smooth", "--rate", "5")) == 7


def test_the_node_refuses_it():
    Path("camera.toml").write_text(BODY + PAIR)
    with pytest.raises(ValueError, match="the node takes no Camera"):
        rig_of(read_config(Path("camera.toml")))
