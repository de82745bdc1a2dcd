"""Offline RANSAC: fit a model to data that holds outliers. It knows nothing of filters."""

from kalmansac.ransac.fitting import Fit, fit
from kalmansac.ransac.models.custom import Model
from kalmansac.ransac.models.linear import Line, Plane, Regression
from kalmansac.ransac.stopping import trials_needed

__all__ = ["Fit", "Line", "Model", "Plane", "Regression", "fit", "trials_needed"]
