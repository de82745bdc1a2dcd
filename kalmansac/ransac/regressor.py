"""Robust linear regression as a scikit-learn estimator."""

from __future__ import annotations

import warnings
from typing import Any, Self

import numpy as np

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

    def fit(self, X: Any, y: Any) -> Self:
        X, y = _checks.validate_data(self, X, y, y_numeric=True, dtype=np.float64)
        options = self.get_params()
        seed = int(_checks.check_random_state(options.pop("random_state")).randint(2**31))
        if found := len(X) > X.shape[1] and fit(Regression(), X, y, rng=seed, **options):
            self.coef_, self.intercept_ = found.params[:-1], float(found.params[-1])
            self.inlier_mask_, self.threshold_ = found.inliers.copy(), found.threshold
            return self
        category = require("sklearn.exceptions", "sklearn").ConvergenceWarning
        warnings.warn("no consensus beats chance, so all rows are fitted", category, stacklevel=2)
        self.coef_ = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean())[0]
        self.intercept_ = float(y.mean() - X.mean(axis=0) @ self.coef_)
        self.inlier_mask_, self.threshold_ = np.ones(len(X), bool), np.inf
        return self

    def predict(self, X: Any) -> Any:
        _checks.check_is_fitted(self)
        return _checks.validate_data(self, X, reset=False) @ self.coef_ + self.intercept_
