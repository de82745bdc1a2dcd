import copy
import json
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kalmansac as ks
from kalmansac import motion, sensors

FOLDER = Path(__file__).with_name("checkpoints")
ROBOT = motion.Wheeled(0.01, 0.001) + motion.RandomWalk(1, 1e-6, states="bias")
ANCHORS = np.array([[-20, -20], [20, -20], [20, 20], [-20, 20]])


def journey():
    """Polled ranges, odometry and a cluttered camera, with a kidnap at step 40."""
    rng, radio = np.random.default_rng(0), sensors.Range(0.1, bias="bias")
    camera, steps = sensors.Position(0.3), []
    for k in range(70):
        t, place, anchor = k / 10, np.array([0.1 * k, 9.0 * (k >= 40)]), ANCHORS[k % 4]
        z = rng.normal(np.linalg.norm(place - anchor), 0.1) + 5 * (rng.random() < 0.2)
        step = [radio.reading(t, z, anchors=anchor), ROBOT.control(t, rng.normal([1, 0], 0.01))]
        if k % 15 == 14:
            rows = np.vstack([rng.normal(place, 0.3, (2, 2)), rng.uniform(-20, 20, (40, 2))])
            step.append(camera.reading(t, rows))
        steps.append(step)
    return steps


def finish(kf, start):
    """Every bit that the filter, or the one saved at this path, puts out from step `start` on."""
    kf = kf if isinstance(kf, ks.KalmanSAC) else ks.KalmanSAC.load(kf)
    estimates = [kf.step(*step) for step in journey()[start:]]
    return [
        (e.x.tobytes(), e.P.tobytes(), e.inliers.tobytes(), e.status, e.resets, e.health)
        for e in estimates
    ]


def stopped_at(start):
    kf = ks.KalmanSAC(ROBOT, rng=5)
    for step in journey()[:start]:
        kf.step(*step)
    return kf


def test_it_continues_bit_for_bit_in_another_process(tmp_path):
    whole = finish(stopped_at(0), 0)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        for start in (0, 1, 2, 15, 42, 45):
            stopped_at(start).save(tmp_path / "filter")
            assert worker.submit(finish, tmp_path / "filter", start).result() == whole[start:]
        assert worker.submit(finish, stopped_at(41), 41).result() == whole[41:]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_goes_its_own_way(duplicate):
    kf = stopped_at(30)
    assert finish(duplicate(kf), 30) == finish(kf, 30)


@pytest.mark.parametrize(
    "model",
    [
        motion.ConstantAcceleration(2, [0.1, 1 / 3]),
        motion.CoordinatedTurn(0.1, 0.01) + motion.Clock(["A", "B"]),
        motion.Continuous([[0, 1], [-1, -0.1]], [[0.3, 0.1], [0.1, 0.7]], [0, 1]),
        motion.Discrete(0.9, 0.1, dt=0.5, states="level"),
    ],
)
def test_built_in_motions_come_back(model, tmp_path):
    kf = ks.KalmanSAC(model, np.ones(len(model.states)), 1, t0=0)
    kf.save(tmp_path / "filter")
    loaded = ks.KalmanSAC.load(tmp_path / "filter")
    assert loaded.motion == model
    assert_array_equal(loaded.forecast(2).P, kf.forecast(2).P)


def test_a_motion_of_ones_own_is_passed_back(tmp_path):
    own = motion.Nonlinear(lambda x, dt: np.sin(x), 1, "x")
    ks.KalmanSAC(own, 1, 1, t0=0).save(path := tmp_path / "filter")
    assert ks.KalmanSAC.load(path, own).forecast(1).x == pytest.approx(np.sin(1))
    with pytest.raises(ValueError, match="pass it as motion="):
        ks.KalmanSAC.load(path)
    with pytest.raises(ValueError, match="has the states"):
        ks.KalmanSAC.load(path, ROBOT)


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5])
def test_every_format_still_opens(version):
    """Each file was saved from `stopped_at(30)`. Never rewrite it: a new format adds a file."""
    kf = ks.KalmanSAC.load(FOLDER / f"format_{version}.npz")
    assert kf.motion == ROBOT
    estimate = kf.step(*journey()[30])
    assert_allclose(estimate.x[:3], [3, 0, 0], atol=0.3)
    assert (estimate.status, len(estimate.health)) == ("rejecting", 2)  # that range is 5 m long


def test_format_1_keeps_the_track_and_what_was_learned():
    """The figures are from the version that saved it, after a kidnap, beside a ghost."""
    kf = ks.KalmanSAC.load(FOLDER / "format_1_ghost.npz")
    last = kf.forecast(kf.t)
    assert (kf.t, last.resets) == (119, 1)
    assert_allclose(
        [last.x[0], last.P[0, 0], last.shift[0]], [49.974044, 0.00322255, 49.898189], 1e-5
    )
    assert_allclose(last.health["gauge"][:4], [0.68559060, 2.12443753, 0.99080705, 0], atol=1e-7)
    assert_allclose(last.health["camera"][:4], [0.62114869, 1.03967824, -0.98405557, 0], atol=1e-7)
    camera = sensors.Position(0.2, name="camera")
    for t in range(120, 125):  # the target hides, and the ghost is still known for one
        estimate = kf.step(camera.reading(t, np.random.default_rng(t).normal(20, 0.2, 5)))
    assert (estimate.x[0], estimate.resets) == (pytest.approx(50, abs=0.1), 1)


def test_format_1_keeps_the_options_of_a_filter_that_has_not_started(tmp_path):
    kf = ks.KalmanSAC.load(FOLDER / "format_1_new.npz")
    kf.save(tmp_path / "loaded")
    ks.KalmanSAC(kf.motion, reacquire=False, max_trials=30).save(tmp_path / "new")
    assert np.load(tmp_path / "loaded")["header"] == np.load(tmp_path / "new")["header"]
    assert kf.step(sensors.Position(1).reading(0, [[3, 4]] * 2)).x[:2] == pytest.approx([3, 4])


def test_damaged_and_newer_files_get_clear_errors(tmp_path):
    stopped_at(30).save(path := tmp_path / "filter.npz")
    good, arrays = path.read_bytes(), dict(np.load(path))
    flipped = bytearray(good)
    flipped[good.index(arrays["factors"].tobytes()) + 3] ^= 1
    for content in (b"", good[: len(good) // 2], flipped, pickle.dumps([1])):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="is damaged, or is not a checkpoint"):
            ks.KalmanSAC.load(path)
    np.savez(path, **arrays | {"means": arrays["means"][:, :2]})
    with pytest.raises(ValueError, match="means has the wrong shape"):
        ks.KalmanSAC.load(path)
    np.savez(path, header=json.dumps({"format": 99}))
    with pytest.raises(ValueError, match=r"has format 99.*upgrade"):
        ks.KalmanSAC.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "filter").write_bytes(b"old")

    def fill_the_disk(file, **arrays):
        file.write(b"half")
        raise OSError("no space left")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        stopped_at(3).save(path)
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("filter", b"old")]
