import itertools
import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kalmansac import ransac
from kalmansac.ransac.sampling import Uniform, deck_size


class Circle:
    sample_size = 3

    def fit(self, points):
        design = np.column_stack([2 * points, np.ones(len(points))])
        (*centre, rest), _, rank, _ = np.linalg.lstsq(design, (points**2).sum(axis=1))
        return [(np.array(centre), math.sqrt(rest + np.dot(centre, centre)))] if rank == 3 else []

    def residuals(self, params, points):
        return np.linalg.norm(points - params[0], axis=1) - params[1]


def problem(kind, rng, rows=200):
    """A model, data of which the second half is right, and the true parameters."""
    dims = 2 if kind == "line" else 3
    normal = np.array([0.6, 0.8] if dims == 2 else [1 / 3, 2 / 3, 2 / 3])
    points = rng.uniform(-10, 10, (rows, dims))
    good = points[rows // 2 :]
    good -= np.outer(good @ normal - 1 - rng.normal(0, 0.05, len(good)), normal)
    if kind == "regression":
        return ransac.Regression(), (points[:, :2], points[:, 2]), [-0.5, -1, 1.5]
    return ransac.Line() if dims == 2 else ransac.Plane(), (points,), [*normal, -1]


@pytest.mark.parametrize("threshold", [0.25, None])
@pytest.mark.parametrize("kind", ["line", "plane", "regression"])
def test_finds_the_model_and_inliers_are_exactly_the_threshold_test(kind, threshold):
    for seed in range(20):
        model, data, truth = problem(kind, np.random.default_rng(seed))
        fit = ransac.fit(model, *data, threshold=threshold, rng=seed)
        assert_allclose(fit.params, truth, atol=0.04)
        assert fit.inliers[100:].mean() > 0.95
        assert 0.1 < fit.threshold < 0.45
        table = np.column_stack(data)
        weights = np.insert(fit.params, -1, -1) if kind == "regression" else fit.params
        assert_array_equal(fit.inliers, np.abs(table @ weights[:-1] + weights[-1]) <= fit.threshold)


def test_a_plain_python_model():
    rng = np.random.default_rng(0)
    angle = rng.uniform(0, 7, 60)
    ring = rng.normal(3 * np.column_stack([np.cos(angle), np.sin(angle)]) + [1, 2], 0.02)
    points = np.vstack([ring, rng.uniform(-5, 8, (90, 2))])
    fit = ransac.fit(Circle(), points, threshold=0.08)
    assert_allclose([*fit.params[0], fit.params[1]], [1, 2, 3], atol=0.02)
    assert_array_equal(fit.inliers, np.abs(Circle().residuals(fit.params, points)) <= 0.08)
    with pytest.raises(ValueError, match="needs a threshold"):
        ransac.fit(Circle(), points)

    class Bounded(Circle):
        def reach(self, points):
            return np.ptp(points, axis=0).prod() / (2 * np.pi * np.ptp(points))

    assert ransac.fit(Bounded(), points).params[1] == pytest.approx(3, abs=0.02)


def test_the_stopping_rule_is_exact():
    assert ransac.trials_needed(5, 10, 3, 0.99) == 53
    clean = math.comb(5, 3) / math.comb(10, 3)
    assert (1 - clean) ** 53 < 0.01 < (1 - clean) ** 52


def test_the_loop_stops_when_the_rule_says():
    x = np.arange(40.0)
    y = np.where(x % 2, x, np.random.default_rng(0).uniform(100, 200, 40))
    fit = ransac.fit(ransac.Regression(), x, y, threshold=1e-6, confidence=0.9999)
    assert (fit.trials, fit.reason) == (ransac.trials_needed(20, 40, 2, 0.9999), "confident")
    capped = ransac.fit(ransac.Regression(), x, y, threshold=1e-6, confidence=1, max_trials=50)
    assert (capped.trials, capped.reason) == (50, "max_trials")


def test_the_trial_count_neither_overflows_nor_underflows():
    assert ransac.trials_needed(10**5, 10**7, 9, 0.99) == pytest.approx(math.log(100) * 1e18, 1e-3)
    assert ransac.trials_needed(0, 100, 9, 0.99) == math.inf
    assert ransac.trials_needed(100, 100, 9, 0.99) == 1


def draws(rows, size, most):
    arrays = np.zeros(size, int), np.zeros(deck_size(rows, size), int), np.ones(1, np.uint64)
    sampler = Uniform(rows, *arrays, deck_size(rows, size))
    return [tuple(sorted(sampler.sample)) for _ in itertools.takewhile(sampler.draw, range(most))]


@pytest.mark.parametrize(("rows", "size"), [(1, 1), (9, 1), (9, 4), (45, 2), (6, 6)])
def test_few_subsets_are_each_drawn_once(rows, size):
    assert sorted(draws(rows, size, 5000)) == list(itertools.combinations(range(rows), size))


def test_many_subsets_are_drawn_evenly_without_repeating_a_row():
    samples = np.array(draws(30, 5, 6000))
    assert (np.diff(samples) > 0).all()
    assert_allclose(np.bincount(samples.ravel()), 1000, rtol=0.12)


@pytest.mark.parametrize("copies", [10, 100, 1000])
@pytest.mark.parametrize("threshold", [0.01, None])
def test_repeated_points_do_not_hide_the_plane(threshold, copies):
    points = [[0, 0, 0]] * copies + [[1, 0, 0], [0, 1, 0], [1, 2, 0], [3, 1, 0], [1, 1, 1]]
    for seed in range(30):
        fit = ransac.fit(ransac.Plane(), points, threshold=threshold, rng=seed)
        assert_allclose(fit.params, [0, 0, 1, 0], atol=1e-12)
        assert fit.inliers.tolist() == [True] * (copies + 4) + [False]


@pytest.mark.parametrize("rows", [3, 10, 500])
def test_collinear_points_are_an_explained_failure(rows):
    fit = ransac.fit(ransac.Plane(), np.outer(np.arange(rows), [0.1, 0.2, 0.7]), threshold=0.01)
    assert not fit
    assert "degenerate" in fit.reason
    assert fit.inliers.tolist() == [False] * rows
    assert fit.trials <= min(math.comb(rows, 3), 10_000)


def test_a_line_through_two_points_one_or_none():
    fit = ransac.fit(ransac.Line(), [[0, 1], [4, 4]])
    assert_allclose(fit.params, [-0.6, 0.8, -0.8])
    assert fit.inliers.all()
    for points in ([[0, 1]], [], np.empty((0, 2))):
        with pytest.raises(ValueError, match=f"needs at least 2 finite rows, got {len(points)}"):
            ransac.fit(ransac.Line(), points)


@pytest.mark.parametrize("threshold", [0.25, None])
def test_scale_and_origin_change_nothing(threshold):
    _, (points,), _ = problem("line", np.random.default_rng(0))
    plain = ransac.fit(ransac.Line(), points, threshold=threshold)
    for scale, origin in (2.0**-20, 0), (2.0**20, 0), (1, [5e5, 5e6]):
        fit = ransac.fit(
            ransac.Line(), points * scale + origin, threshold=threshold and threshold * scale
        )
        assert_array_equal(fit.inliers, plain.inliers)


def test_exact_data_needs_no_threshold():
    assert_allclose(ransac.fit(ransac.Regression(), range(5), [7, 7, 7, 7, 30]).params, [0, 7])
    x = np.arange(20) / 7
    fit = ransac.fit(ransac.Regression(), x, 100 * x + 50 * (np.arange(20) == 8))
    assert np.flatnonzero(~fit.inliers).tolist() == [8]


@pytest.mark.parametrize("threshold", [0.02, None])
def test_noise_has_no_model(threshold):
    rng = np.random.default_rng(0)
    fits = [ransac.fit(ransac.Line(), rng.random((30, 2)), threshold=threshold) for _ in range(100)]
    failures = [fit for fit in fits if not fit]
    assert len(failures) >= 95
    assert all(fit.inliers.tolist() == [False] * 30 and fit.params is None for fit in failures)


def test_any_array_works_and_stays_untouched():
    points = np.column_stack([np.arange(12), 2 * np.arange(12)])
    points[3] = 50, 1
    read_only, holed = points.astype(float), points.astype(float)
    read_only.flags.writeable, holed[3, 0] = False, np.nan
    strided = np.repeat(points, 2, axis=1)[:, ::2]
    for data in points, points.astype("f4"), read_only, holed, strided, pd.DataFrame(points):
        before = np.array(data)
        assert np.flatnonzero(~ransac.fit(ransac.Line(), data, threshold=0.1).inliers) == [3]
        assert_array_equal(data, before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 0}, "threshold"),
        ({"confidence": 2}, "confidence"),
        ({"max_trials": 0}, "max_t"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        ransac.fit(ransac.Line(), np.eye(2), **options)
