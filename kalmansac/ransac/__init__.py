"""Offline RANSAC: fit models to data that holds outliers. It knows nothing of filters."""

from kalmansac.ransac.fitting import fit
from kalmansac.ransac.many.fitting import Structures, fit_many
from kalmansac.ransac.methods import METHODS, Method
from kalmansac.ransac.models.custom import Model
from kalmansac.ransac.models.fundamental import Fundamental
from kalmansac.ransac.models.homography import Homography
from kalmansac.ransac.models.linear import Line, Plane, Polynomial, Regression
from kalmansac.ransac.models.pose import Pose
from kalmansac.ransac.models.round import Circle, Sphere
from kalmansac.ransac.models.transforms import Affine, Rigid, Similarity
from kalmansac.ransac.solving import Fit
from kalmansac.ransac.stopping import textbook_deviation, textbook_trials, trials_needed

__all__ = [
    "METHODS",
    "Affine",
    "Circle",
    "Fit",
    "Fundamental",
    "Homography",
    "Line",
    "Method",
    "Model",
    "Plane",
    "Polynomial",
    "Pose",
    "Regression",
    "Rigid",
    "Similarity",
    "Sphere",
    "Structures",
    "fit",
    "fit_many",
    "textbook_deviation",
    "textbook_trials",
    "trials_needed",
]
