"""`kalmansac track --many`, and studies of crowds."""

import numpy as np
import pandas as pd
import pytest

import kalmansac as ks
from kalmansac import sim
from kalmansac.cli import main
from kalmansac.sim.gospa import CrowdJudge

MOTION, CAMERA = ks.motion.ConstantVelocity(2, 0.01), ks.sensors.Position(2.0, exclusive=True)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def points(seed):
    scene = sim.crowd(MOTION, CAMERA, targets=4, size=3000, speed=2, steps=60, seed=seed)
    rows = [(r.t, *z) for r in scene.readings for z in r.z]
    return scene, pd.DataFrame(rows, columns=["time", "x", "y"])


def boxes():
    rows = [
        (k, -1, left + 3 * k, 50, 40, 100, 0.9, -1, -1, -1)
        for k in range(1, 41)
        for left in (0, 300)
        if k != 20
    ]
    return pd.DataFrame(
        rows, columns=["frame", "id", "left", "top", "width", "height", "score", "a", "b", "c"]
    )


@pytest.mark.parametrize("seed", range(3))
def test_points_need_no_settings(seed, capsys):
    scene, table = points(seed)
    table.to_csv("log.csv", index=False)
    assert (
        main(
            [
                "track",
                "--many",
                "log.csv",
                "-o",
                "out.csv",
                "--rows",
                "rows.csv",
                "--smooth",
                "--plot",
                "a.png",
            ]
        )
        == 0
    )
    assert float(capsys.readouterr().out.split()[2]) == pytest.approx(2, rel=0.4)
    origins, labels = np.concatenate(scene.origins), pd.read_csv("rows.csv").track
    assert np.mean((origins > 0) == (labels > 0)) > 0.98
    assert pd.read_csv("out.csv").id.nunique() == len(set(origins)) - 1


@pytest.mark.parametrize("form", ["jittered", "late", "offset", "still"])
def test_awkward_logs_need_no_settings(form):
    rng, table = np.random.default_rng(0), points(1)[1]
    if form == "jittered":
        table["time"] += rng.uniform(0, 0.01, len(table))
    elif form == "late":
        table = pd.concat([pd.DataFrame({"time": np.arange(-400.0, 0)}), table])
    elif form == "offset":
        other = table.assign(time=table.time + 0.01, x=table.x + 15, sensor="b")
        table = pd.concat([table.assign(sensor="a"), other])
    else:
        table = pd.DataFrame(rng.normal(size=(60, 2)), columns=["x", "y"]).assign(time=range(60))
    table.to_csv("log.csv", index=False)
    assert main(["track", "--many", "log.csv", "-o", "out.csv", "--smooth"]) == 0
    assert (pd.read_csv("out.csv").groupby("id").size() > 40).sum() == (1 if form == "still" else 4)


def test_a_detector_that_is_run_on_every_tenth_frame():
    table = boxes()
    table.assign(frame=10 * table.frame).to_csv("det.txt", index=False, header=False)
    assert main(["track", "--many", "det.txt", "-o", "out.txt"]) == 0
    assert len(np.loadtxt("out.txt", delimiter=",")) > 70


def test_latitudes_dates_and_classes_come_back():
    table = points(0)[1]
    pd.DataFrame(
        {
            "Timestamp": pd.to_datetime(table.time + 1.7e9, unit="s"),
            "Lat": 46 + table.y / 111_000,
            "Lon": 14 + table.x / 77_000,
            "Class": "boat",
        }
    ).to_csv("log.csv", index=False, sep=";")
    assert main(["track", "--many", "log.csv", "-o", "out.csv", "--std", "2"]) == 0
    out = pd.read_csv("out.csv")
    assert out.latitude.between(45.99, 46.04).all() and set(out["class"]) == {"boat"}
    assert out.time.iloc[-1] == "2023-11-14 22:14:19" and (out.time == out.time.iloc[-1]).sum() == 4


def test_motchallenge_in_and_out():
    boxes().to_csv("det.txt", index=False, header=False)
    assert main(["track", "--many", "det.txt", "-o", "out.txt", "--smooth"]) == 0
    out = np.loadtxt("out.txt", delimiter=",")
    assert out.shape == (80, 10) and set(out[:, 1]) == {1, 2}
    np.testing.assert_allclose(out[38, :6], [20, 1, 60, 50, 40, 100], atol=0.5)
    log = ks.read("det.txt", many=True, fps=10)
    assert [len(reading.z) for reading in log.readings(ks.sensors.Box())][18:21] == [2, 0, 2]


def test_corners_and_per_cent_give_the_same_tracks():
    (table := boxes()).to_csv("sizes.csv", index=False)
    corners = {"x1": table.left, "y1": table.top, "x2": table.left + 40, "y2": table.top + 100}
    table[["frame"]].assign(**corners, Confidence=90).to_csv("corners.csv", index=False)
    for name in "sizes", "corners":
        assert main(f"track --many {name}.csv -o {name}.out".split()) == 0
    pd.testing.assert_frame_equal(pd.read_csv("sizes.out"), pd.read_csv("corners.out"))


@pytest.mark.parametrize(
    ("header", "options", "words"),
    [
        ("time,x,y,w,h", "--many", "corner or its centre"),
        ("time,x1,y1,x2,y2", "--many --std 3", "share of the height"),
        ("time,x,y,a,b", "--many --by a", "does not go with --many"),
        ("time,x,y,a,b", "--extended", "needs --many"),
    ],
)
def test_refusals(header, options, words, capsys, tmp_path):
    (tmp_path / "log.csv").write_text(f"{header}\n0,1,2,3,4\n1,1,2,3,4\n")
    assert main(["track", "log.csv", *options.split()]) == 1
    assert words in capsys.readouterr().err


def test_gospa_and_switches_of_a_known_tracker():
    scene = sim.crowd(MOTION, CAMERA, targets=3, size=1e6, steps=10, cutoff=10)

    def tracker(motion, readings):
        """One target is 3 off and changes its id once, one is missed, and one track is false."""
        for k, x in enumerate(scene.truth):
            yield [k < 5, 7, 8], [x[0] + [3, 0, 0, 0], x[1], x[2] + 50]

    judge = CrowdJudge(scene)
    found = judge.measure(judge.follow(tracker))
    assert found["gospa"] == pytest.approx((9 + 50 + 50) ** 0.5)
    assert (found["switches"], found["false_tracks"], found["missed_targets"]) == (1, 1, 1)
