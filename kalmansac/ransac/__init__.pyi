from .fitting import fit
from .many.fitting import Structures, fit_many
from .methods import METHODS, Method
from .models.axial import Cylinder, Line3D
from .models.custom import Model
from .models.fundamental import Fundamental
from .models.homography import Homography
from .models.linear import Line, Plane, Polynomial, Regression
from .models.pose import Pose
from .models.relative import RelativePose
from .models.round import Circle, Sphere
from .models.transforms import Affine, Rigid, Similarity
from .solving import Fit
from .stopping import textbook_deviation, textbook_trials, trials_needed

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
