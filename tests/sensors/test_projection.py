"""A camera's formulas and a rigid body's, against numerical Jacobians and a bundle adjustment."""

import numpy as np
import pytest
from films import BASELINE, CAMERA, MOUNT, POSE, K, pixels_of, points_in_view
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

import kalmansac as ks
from kalmansac import sensors
from kalmansac.motion import Inertial, RigidBody

SKEWED = sensors.Camera([[700, 2, 600], [0, 690, 180], [0, 0, 1]], 0.5, MOUNT)


def numerical(f, x):
    return np.stack([(f(x + step) - f(x - step)) / 2e-6 for step in 1e-6 * np.eye(len(x))], -1)


@pytest.mark.parametrize("seed", range(3))
def test_the_jacobian_of_features_is_the_numerical_one_where_they_fit(seed):
    rng, names = np.random.default_rng(seed), tuple("abcdefghijklmnop")
    x = np.r_[pose := rng.normal(0, 0.6, 6), rng.normal(pose, 0.05), rng.normal(0, 0.03, 4)]
    context = np.array([[500, 200, 480, 0, 0, 0, 0.3, -0.2, 0.5], [650, 90, 649, 0, 0, 0, 0, 0, 0]])
    context[:, 3:6], context[1, 6:] = context[:, :3], context[0, 6:]
    for _ in range(50):
        context[:, 3:6] = SKEWED.predict(x[None], context, names)[0][0]
    expected = numerical(lambda x: SKEWED.predict(x[None], context, names)[0][0], x)
    assert_allclose(SKEWED.predict(x[None], context, names)[1][0], expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_landmarks_are_projected_and_have_the_numerical_jacobian(seed):
    rng, names = np.random.default_rng(seed), tuple("abcdef")
    points = points_in_view(rng, 5, pose := rng.normal(0, 0.6, 6))
    sensor = CAMERA.reading(0, np.zeros((5, 2)), landmarks=points).sensor
    z, H = sensor.predict(pose[None], points, names)
    assert_allclose(z[0], pixels_of(points, pose)[:, :2])
    assert_allclose(H[0], numerical(lambda x: pixels_of(points, x)[:, :2], pose), atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_two_frames_give_their_bundle_adjustment(seed):
    rng, start = np.random.default_rng(seed), np.zeros(6)
    points, moved = points_in_view(rng, 30, start), rng.normal(0, [0.5, 0.2, 0.2, 0.03, 0.03, 0.03])
    rows = rng.normal([pixels_of(points, start), pixels_of(points, moved)], 0.5)

    def residuals(unknowns):
        points = unknowns[6:].reshape(-1, 3)
        return np.ravel(rows - [pixels_of(points, start), pixels_of(points, unknowns[:6])]) / 0.5

    best = least_squares(residuals, np.append(moved, points), method="lm")
    std = np.sqrt(np.linalg.inv(best.jac.T @ best.jac).diagonal()[:6])
    camera, kf = sensors.Camera(K, BASELINE, MOUNT, trusted=True), ks.KalmanSAC(RigidBody())
    for t, z in zip((0.0, 0.2), rows, strict=True):
        estimate = kf.step(camera.reading(t, z, ids=range(30), std=0.5))
    assert_allclose((estimate.x[POSE] - best.x[:6]) / std, 0, atol=0.15)
    assert_allclose(np.sqrt(estimate.P.diagonal()[POSE]), std, rtol=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_a_rigid_body_keeps_its_twist_and_has_the_numerical_jacobian(seed):
    x, body = np.random.default_rng(seed).normal(0, 0.6, 12), RigidBody()

    def moved(x):
        return body.transition(0.1, np.zeros(0), x[None]).apply(x[None])[0]

    def turn(t):
        return Rotation.from_euler("xyz", x[6:9]) * Rotation.from_rotvec(t * x[9:])

    own = turn(0).inv().apply(x[3:6])
    place = solve_ivp(lambda t, _: turn(t).apply(own), (0, 0.1), x[:3], rtol=1e-9).y[:, -1]
    expected = np.r_[place, turn(0.1).apply(own), turn(0.1).as_euler("xyz"), x[9:]]
    assert_allclose(moved(x), expected, atol=2e-4)
    assert_allclose(body.transition(0.1, np.zeros(0), x[None]).F[0], numerical(moved, x), atol=1e-7)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: sensors.Camera(np.ones((3, 3))), "upper triangular"),
        (lambda: sensors.Camera(K, -0.1), "baseline must be positive"),
        (lambda: sensors.Camera(K, pose=2 * np.eye(4)), "must be a rotation"),
        (lambda: sensors.Camera(K).reading(0, [[1, 2]], ids=[0]), "needs depths or landmarks"),
        (lambda: CAMERA.reading(0, [[1, 2, 3]]), "need ids"),
        (lambda: CAMERA.reading(0, [[1, 2, 3]], ids=[1, 2]), "ids has shape"),
        (lambda: CAMERA.reading(0, [[1, 2]], ids=[1]), "z has shape"),
        (lambda: Inertial() + RigidBody(), "two models have a state"),
        (lambda: ks.motion.Clock() + RigidBody(), "RigidBody comes first"),
        (
            lambda: ks.KalmanSAC(ks.motion.Wheeled(1, 1)).step(CAMERA.reading(0, [1, 2, 0], ids=1)),
            "needs a motion in space",
        ),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
