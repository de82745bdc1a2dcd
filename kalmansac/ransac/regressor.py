"""Robust linear regression as a scikit-learn estimator."""

from __future__ import annotations

import warnings
from typing import Any, Self

import numpy as np

from kalmansac._arrays import finite
from kalmansac._extras import require
from kalmansac.ransac.fitting import fit
from kalmansac.ransac.models.linear import Regression

_base, _checks = require("sklearn.base", "sklearn"), require("sklearn.utils.validation", "sklearn")

__all__ = ["Regressor"]


class Regressor(_base.RegressorMixin, _base.BaseEstimator):  # type: ignore[name-defined]
    """Fits a `Regression`, and sets `coef_`, `intercept_`, `inlier_mask_` and `threshold_`.

    If no model is better than chance, it warns and fits all rows by least squares.
    """

    def __init__(
        self,
        threshold: float | None = None,
        *,
        confidence: float = 0.99,
        max_trials: int = 10_000,
        method: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.threshold, self.confidence, self.max_trials = threshold, confidence, max_trials
        self.method, self.random_state = method, random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Inliers are fitted with their weights. A row with none is left out."""
        X, y = _checks.validate_data(self, X, y, y_numeric=True, dtype=np.float64)
        weights = _weights(sample_weight, len(y))
        options, used = self.get_params(), weights > 0
        seed = int(_checks.check_random_state(options.pop("random_state")).randint(2**31))
        # Rows of far less than the mean weight get a say in the search only in proportion.
        searched = np.random.default_rng(seed).random(len(y)) < 4 * weights / weights.mean()
        targets = np.where(searched, y, np.nan)
        if found := searched.sum() > X.shape[1] and fit(
            Regression(), X, targets, rng=seed, **options
        ):
            self.coef_, self.intercept_ = found.params[:-1], float(found.params[-1])
            near = Regression().residuals(found.params, X, y) <= found.threshold
            self.inlier_mask_, self.threshold_ = near & used, found.threshold
        else:
            category = require("sklearn.exceptions", "sklearn").ConvergenceWarning
            warnings.warn(
                "no consensus beats chance, so all rows are fitted", category, stacklevel=2
            )
            self.inlier_mask_, self.threshold_ = used, np.inf
        if not found or np.ptp(weights[used]):
            own = self.inlier_mask_
            squares = require("sklearn.linear_model", "sklearn").LinearRegression()
            squares.fit(X[own], y[own], weights[own])
            self.coef_, self.intercept_ = squares.coef_, float(squares.intercept_)
        return self

    def predict(self, X: Any) -> Any:
        _checks.check_is_fitted(self)
        return _checks.validate_data(self, X, reset=False) @ self.coef_ + self.intercept_


def _weights(given: Any, rows: int) -> Any:
    if given is None or np.isscalar(given):
        given = np.full(rows, 1.0 if given is None else given)
    weights = finite("sample_weight", given)
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, expected {(rows,)}")
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight must have no negative weight, and must not be all zero")
    return weights
