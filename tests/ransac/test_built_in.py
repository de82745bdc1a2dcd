"""Every compiled model, against distances written in NumPy and optima found by SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import PROBLEMS, K, Problem
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from kalmansac import ransac

each_model = pytest.mark.parametrize("name", PROBLEMS)


def lift(points):
    return np.column_stack([points, np.ones(len(points))])


def offsets(model, params, first, second=None):
    """Signed, with a column for each component."""
    match model:
        case ransac.Line() | ransac.Plane():
            return lift(first) @ params[:, None] / np.linalg.norm(params[:-1])
        case ransac.Polynomial():
            return np.polyval(params, first) - second
        case ransac.Regression():
            return lift(first) @ params[:, None] - second
        case ransac.Circle() | ransac.Sphere():
            return np.linalg.norm(first - params[:-1], axis=1, keepdims=True) - params[-1]
        case ransac.Line3D():
            return np.cross(first - params[:3], params[3:])
        case ransac.Cylinder():
            away = np.cross(first - params[:3], params[3:6] / np.linalg.norm(params[3:6]))
            return np.linalg.norm(away, axis=1, keepdims=True) - params[6]
        case ransac.RelativePose():
            essential, inverse = np.cross(params[:, 3], params[:, :3].T).T, np.linalg.inv(K)
            return offsets(ransac.Fundamental(), inverse.T @ essential @ inverse, first, second)
        case ransac.Fundamental():
            lines = np.hstack([(lift(first) @ params.T)[:, :2], (lift(second) @ params)[:, :2]])
            value = np.einsum("ia,ab,ib->i", lift(second), params, lift(first))
            return (value / np.linalg.norm(lines, axis=1))[:, None]
    mapped = lift(first) @ (K @ params if isinstance(model, ransac.Pose) else params).T
    return mapped[:, :-1] / mapped[:, -1:] - second


@each_model
def test_half_outliers_and_inliers_are_exactly_the_threshold_test(name):
    for seed in range(15):
        problem = Problem(name, seed)
        fit = ransac.fit(problem.model, *problem.data, threshold=problem.threshold, rng=seed)
        assert problem.error(fit.params) < 0.7
        assert fit.inliers[problem.good].mean() > 0.97
        distances = np.linalg.norm(offsets(problem.model, fit.params, *problem.data), axis=1)
        assert_allclose(problem.model.residuals(fit.params, *problem.data), distances, atol=1e-8)
        assert_array_equal(fit.inliers, distances <= fit.threshold)


@pytest.mark.parametrize("name", ["plane", "regression", "polynomial", "circle", "homography"])
def test_no_threshold_is_needed(name):
    for seed in range(10):
        problem = Problem(name, seed, share=0.6)
        fit = ransac.fit(problem.model, *problem.data, rng=seed)
        assert problem.error(fit.params) < 0.7
        assert 2.3 < fit.threshold / problem.std < 5.5


@each_model
def test_exact_rows_and_a_minimal_sample_are_fitted_exactly(name):
    for seed in range(15):
        problem = Problem(name, seed, rows=40, share=0.25, noise=0.0)
        assert problem.error(ransac.fit(problem.model, *problem.data, threshold=1e-4).params) < 1e-6
        size = problem.model.sizes(tuple(array.shape[1] for array in problem.exact))[0]
        sample = [array[:size] for array in problem.exact]
        overdetermined = name.startswith(("rigid", "similarity"))
        assert ransac.fit(
            problem.model, *sample, threshold=1e-5 if overdetermined else None
        ).inliers.all()


@pytest.mark.parametrize(
    "name", ["plane", "circle", "sphere", "cylinder", "affine 3-D", "homography", "pose"]
)
def test_the_result_minimises_the_geometric_distances(name):
    problem = Problem(name, 0, rows=60, share=0.0)
    fit = ransac.fit(problem.model, *problem.data, threshold=30 * problem.std)

    def errors(step):
        if name == "pose":
            params = Rotation.from_rotvec(step[:3]).as_matrix() @ fit.params + np.outer(
                step[3:6], [0, 0, 0, 1]
            )
        else:
            params = fit.params * (1 + step.reshape(fit.params.shape))
        return offsets(problem.model, params, *problem.data).ravel()

    start = np.zeros(fit.params.size)
    assert 2 * least_squares(errors, start).cost == pytest.approx(
        np.sum(errors(start) ** 2), rel=2e-3
    )


def test_parameters_keep_their_form():
    def params(name):
        problem = Problem(name, 1)
        return ransac.fit(problem.model, *problem.data, threshold=problem.threshold).params

    for R in params("rigid 2-D")[:2, :2], params("rigid 3-D")[:3, :3], params("pose")[:, :3]:
        assert_allclose(R @ R.T, np.eye(len(R)), atol=1e-12)
        assert np.linalg.det(R) == pytest.approx(1)
    assert_allclose(np.linalg.svd(params("similarity 3-D")[:3, :3])[1], 0.7, atol=0.01)
    assert np.linalg.svd(params("fundamental"))[1][2] < 1e-14


@each_model
def test_copies_of_one_row_determine_nothing(name):
    problem = Problem(name, 0)
    fit = ransac.fit(
        problem.model, *(np.tile(array[0], (30, 1)) for array in problem.data), threshold=1
    )
    assert "degenerate" in fit.reason


@pytest.mark.parametrize("name", ["circle", "rigid 3-D", "affine 2-D", "homography", "pose"])
def test_points_on_a_line_determine_nothing(name):
    problem, along = Problem(name, 0), np.linspace(0, 1, 30)[:, None]
    data = [array[0] + along * (array[1] - array[0]) for array in problem.exact]
    assert "degenerate" in ransac.fit(problem.model, *data, threshold=0.01).reason


def test_r6_a_small_circle_far_away_at_any_scale():
    problem = Problem("circle", 0)
    radius = ransac.fit(problem.model, *problem.exact, threshold=1).params[2]
    points, threshold = problem.data[0] * 0.2 / radius + [5e5, 5e6], 0.04 / radius
    plain = ransac.fit(ransac.Circle(), points, threshold=threshold)
    assert plain.params[2] == pytest.approx(0.2, abs=1e-3)
    for scale in 2.0**-20, 2.0**20:
        fit = ransac.fit(ransac.Circle(), points * scale, threshold=threshold * scale)
        assert_array_equal(fit.inliers, plain.inliers)


@each_model
def test_wild_and_missing_values_are_outliers(name):
    problem = Problem(name, 2, share=0.2)
    for row, value in enumerate([np.nan, np.inf, 1e300, -1e150, 1e30]):
        problem.data[-1][row, -1] = value
    fit = ransac.fit(problem.model, *problem.data, threshold=problem.threshold)
    assert problem.error(fit.params) < 0.7
    assert not fit.inliers[:4].any()


def test_a_wide_score_does_not_merge_two_structures():
    problem = Problem("homography", 0, share=0.0, noise=0.5)
    problem.data[1][:120, 0] += 5
    assert problem.error(ransac.fit(problem.model, *problem.data, threshold=3).params) < 0.7


@pytest.mark.parametrize(
    ("name", "rows", "share"),
    [("line", 500, 0.5), ("line", 30_000, 0.8), ("line", 30_000, 0.99), ("homography", 500, 0.5)],
)
def test_the_shortcut_equals_the_general_way(name, rows, share, monkeypatch):
    problem = Problem(name, 0, rows, share, noise=0.1)
    options = {"threshold": problem.threshold / 10, "max_trials": 10**5}
    quick = ransac.fit(problem.model, *problem.data, **options)
    monkeypatch.setattr(ransac.fitting, "fit_directly", lambda *_: None)
    general = ransac.fit(problem.model, *problem.data, **options)
    assert problem.error(quick.params) < 0.1
    # Of many rows, the shortcut shuffles only those that it searches.
    assert_allclose(quick.params, general.params, rtol=1e-9 if rows < 1000 else 1e-4, atol=1e-12)
    assert quick.trials == general.trials


def test_remote_outliers_do_not_carry_a_regression():
    slopes = []
    for rng in map(np.random.default_rng, range(20)):
        x = np.append(rng.normal(0, 1, 44), rng.normal(-8, 0.1, 5))
        y = np.append(rng.normal(x[:44], 1), rng.normal(3, 0.5, 5))
        assert ransac.fit(ransac.Regression(), x[:44], y[:44])  # a clear trend under wide scatter
        if fit := ransac.fit(ransac.Regression(), x, y):
            assert not fit.inliers[44:].any()
            slopes.append(fit.params[0])
    assert len(slopes) > 14
    assert np.mean(slopes) == pytest.approx(1, abs=0.15)


def test_an_input_that_depends_on_others_gets_zero():
    problem = Problem("regression", 0)
    X, y = problem.data
    fit = ransac.fit(
        problem.model, np.column_stack([np.ones(len(X)), X, X.sum(axis=1)]), y, threshold=0.2
    )
    assert (fit.params[0], fit.params[3]) == (0, 0)
    assert problem.error(fit.params[[1, 2, 4]]) < 0.7


def test_a_polynomial_that_rounding_would_ruin_is_refused():
    x = np.linspace(0, 1, 50)
    with pytest.raises(ValueError, match="centre the data"):
        ransac.fit(ransac.Polynomial(4), x + 1.7e9, x**4, threshold=1e-3)


@pytest.mark.parametrize("threshold", [0.4, None])
def test_a_regression_with_many_dummies_loses_no_group(threshold):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = np.column_stack([rng.normal(size=600), np.eye(15)[rng.integers(15, size=600), 1:]])
        y = rng.normal(X @ np.arange(1, 16), 0.1) + 30 * (rng.random(600) < 0.05)
        fit = ransac.fit(ransac.Regression(), X, y, threshold=threshold, rng=seed)
        assert_allclose(fit.params, [*range(1, 16), 0], atol=0.15)


def test_rounded_values_are_not_outliers():
    x, noise = np.arange(200.0), np.random.default_rng(0).normal(0, 0.5, 200)
    for y in x // 2, np.round(x + noise), np.round(20 + noise):
        assert ransac.fit(ransac.Regression(), x, y).inliers.mean() > 0.97


@pytest.mark.parametrize("name", ["line", "regression", "homography"])
def test_fill_values_do_not_widen_an_estimated_threshold(name):
    problem = Problem(name, 0, 100, 0.3)
    problem.data[-1][:3] = 9.97e36
    assert ransac.fit(problem.model, *problem.data).threshold < 6 * problem.std


@pytest.mark.parametrize("threshold", [0.01, None])
def test_collinear_points_with_rounding_error_are_no_plane(threshold):
    points = np.outer(np.random.default_rng(0).uniform(0, 100, 1000), [1, 2, 3]).astype("f4")
    assert not ransac.fit(ransac.Plane(), points, threshold=threshold)
