"""A Kalman filter that rejects outliers by consensus, and the RANSAC library behind it."""

from kalmansac import motion, ransac, sensors
from kalmansac.filter.estimate import Estimate
from kalmansac.filter.from_filterpy import robust_update
from kalmansac.filter.state import Status
from kalmansac.filter.track import Track
from kalmansac.filter.tracker import KalmanSAC
from kalmansac.filter.tuning import tune

__all__ = [
    "Estimate",
    "KalmanSAC",
    "Status",
    "Track",
    "motion",
    "ransac",
    "robust_update",
    "sensors",
    "tune",
]
