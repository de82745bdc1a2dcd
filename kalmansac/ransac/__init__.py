"""Offline RANSAC: fit models to data that holds outliers. It knows nothing of filters."""

from kalmansac.ransac.fitting import fit
from kalmansac.ransac.many.fitting import Structures, fit_many
from kalmansac.ransac.methods import METHODS, Method
from kalmansac.ransac.models.axial import Cylinder, Line3D
from kalmansac.ransac.models.custom import Model
from kalmansac.ransac.models.fundamental import Fundamental
from kalmansac.ransac.models.homography import Homography
from kalmansac.ransac.models.linear import Line, Plane, Polynomial, Regression
from kalmansac.ransac.models.pose import Pose
from kalmansac.ransac.models.relative import RelativePose
from kalmansac.ransac.models.round import Circle, Sphere
from kalmansac.ransac.models.transforms import Affine, Rigid, Similarity
from kalmansac.ransac.solving import Fit
from kalmansac.ransac.stopping import textbook_deviation, textbook_trials, trials_needed

__all__ = [
    "METHODS",
    "Affine",
    "Circle",
    "Cylinder",
    "Fit",
    "Fundamental",
    "Homography",
    "Line",
    "Line3D",
    "Method",
    "Model",
    "Plane",
    "Polynomial",
    "Pose",
    "Regression",
    "RelativePose",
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
