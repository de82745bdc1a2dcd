"""A camera's simulated features and their faults, against the geometry worked out backwards."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

import kalmansac as ks
from kalmansac import sim
from kalmansac.sim import faults

K = np.array([[500.0, 2, 320], [0, 480, 240], [0, 0, 1]])
POSE = np.array([[1.0, 0, 0, 0.5], [0, 0, 1, 0.2], [0, -1, 0, 1], [0, 0, 0, 1]])  # looking left
CAMERA, BODY = ks.sensors.Camera(K, 0.4, POSE, name="camera"), ks.motion.RigidBody()
GPS = sim.Rig(ks.sensors.Position(1.0, name="GPS"))


def path(t):
    return 5 * t, np.sin(t), 0.1 * t, 0.1 * np.sin(t), 0.05 * t, 0.3 * t


def flown(*some, motion=BODY, camera=CAMERA, **rig):
    return sim.fly(motion, path, [sim.Rig(camera, every=5, **rig)], some, duration=3, rate=50)


def points(record):
    """Where the exact rows are in the world, by their ids."""
    pose, z = np.array(path(record.reading.t)), record.exact
    rays = np.linalg.solve(K, np.c_[z[:, :2], np.ones(len(z))].T).T
    seen = rays * (K[0, 0] * CAMERA.baseline / (z[:, 0] - z[:, 2]))[:, None]
    world = Rotation.from_euler("xyz", pose[3:]).apply(seen @ POSE[:3, :3].T + POSE[:3, 3])
    return dict(zip(record.reading.ids.tolist(), world + pose[:3], strict=True))


def moves(scene):
    """For each row whose id was in the frame before: how far its point has moved, and its label."""
    found, labels = [], []
    for before, record in itertools.pairwise(scene.records):
        last = points(before)
        for (name, point), label in zip(points(record).items(), record.labels, strict=True):
            if name in last:
                found.append(point - last[name])
                labels.append(label)
    return np.array(found), np.array(labels)


def test_features_stand_still_and_are_replaced_as_they_leave_the_view():
    scene = flown(rows=40, noise=2.0)
    moved, labels = moves(scene)
    assert_allclose(moved, 0, atol=1e-9)
    assert labels.all() and 0.8 < len(labels) / (40 * 29) < 1
    exact, z = np.array([(record.exact, record.reading.z) for record in scene.records]).swapaxes(
        0, 1
    )
    assert exact.shape == (30, 40, 3) and (abs(exact[..., :2] - K[:2, 2]) < K[:2, 2]).all()
    assert np.std(z - exact) == pytest.approx(1.0, rel=0.05)
    ids = np.array([record.reading.ids for record in scene.records])
    assert all((np.diff(np.nonzero(ids == name)[0]) == 1).all() for name in np.unique(ids))


def test_a_rigid_body_flies_as_an_imu_does_but_has_no_samples():
    rigid, inertial = flown(), flown(motion=ks.motion.Inertial())
    assert not rigid.controls and len(inertial.controls) == 150
    assert_array_equal(rigid.truth, np.c_[inertial.truth[:, :9], inertial.spins])
    assert_array_equal(rigid.records[-1].reading.z, inertial.records[-1].reading.z)


def test_a_depth_camera_sees_within_its_depths():
    camera = ks.sensors.Camera(K)
    first = flown(camera=camera, depths=(2, 2)).records[0]
    expected = camera.reading(0, first.exact[:, :2], ids=range(60), depths=np.full(60, 2.0))
    assert_allclose(first.exact, expected.z)


def test_only_the_landmarks_in_view_are_read():
    ahead, behind, aside = [0.5, 10.2, 1], [0.5, -10, 1], [-30, 10, 1]
    records = flown(landmarks=[behind, ahead, aside]).records
    assert records[0].reading.ids.tolist() == [1]
    assert_allclose(records[0].exact, [K[:2, 2]])
    assert_array_equal(records[0].reading.context, [ahead])


@pytest.mark.parametrize("spells", [{}, {"start": 0.5, "duration": 0.6, "period": 1}])
def test_the_mismatched_rows_are_those_whose_points_jump(spells):
    moved, labels = moves(flown(faults.Mismatch(0.6, **spells)))
    assert_array_equal(labels, np.linalg.norm(moved, axis=1) < 1e-6)
    assert 1 - labels.mean() == pytest.approx(0.28 if spells else 0.6, abs=0.06)


def test_a_crossing_body_is_rigid_and_outnumbers_the_scene():
    scene = flown(faults.Crossing(speed=3, start=1, duration=1))
    moved, labels = moves(scene)
    assert_allclose(moved[labels], 0, atol=1e-9)
    assert_allclose(moved[~labels] - moved[~labels][0], 0, atol=1e-9)
    assert np.linalg.norm(moved[~labels][0]) == pytest.approx(0.3)
    assert [(~record.labels).sum() for record in scene.records] == [0] * 10 + [90] * 10 + [0] * 10


def test_a_fault_of_features_leaves_the_other_sensors_alone():
    some = [faults.Crossing(sensor="camera"), faults.Mismatch(sensor="camera"), faults.Dropout(0.9)]
    scene = sim.fly(BODY, path, [sim.Rig(CAMERA, 3), GPS], some, duration=1, rate=10)
    assert all(record.labels.all() for record in scene.records[1::2])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: flown(depths=(5, 1)), "depths must be the least and the most"),
        (lambda: flown(landmarks=[[1, 2]]), "landmarks has shape"),
        (lambda: flown(camera=ks.sensors.Camera(np.eye(3))), "principal point"),
        (lambda: flown(faults.Lag()), "not a Camera's features"),
        (lambda: flown(faults.Decoy()), "not a Camera's features"),
        (lambda: flown(faults.Dropout(sensor="IMU")), "no sensor is named 'IMU'"),
        (lambda: flown(faults.Mismatch(), camera=GPS.sensor), "of a Camera, not GPS"),
        (lambda: faults.Crossing(distance=0), "distance must be positive"),
        (lambda: sim.evaluate(flown()), "cannot follow a Camera's features"),
    ],
)
def test_what_cannot_be_simulated_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
