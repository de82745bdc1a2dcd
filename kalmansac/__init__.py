"""A Kalman filter that rejects outliers by consensus, and the RANSAC library behind it."""

from kalmansac import motion, ransac, sensors
from kalmansac.filter.from_filterpy import robust_update
from kalmansac.filter.many.frame import Frame
from kalmansac.filter.many.tracker import MultiTracker
from kalmansac.filter.many.tracks import Tracks
from kalmansac.filter.odometer import Odometer
from kalmansac.filter.results.estimate import Estimate
from kalmansac.filter.results.track import Track
from kalmansac.filter.status import Status
from kalmansac.filter.tracker import KalmanSAC
from kalmansac.filter.tuning import tune
from kalmansac.filter.warming import precompile
from kalmansac.io.reading import read
from kalmansac.streaming.aio import astream
from kalmansac.streaming.fleet import Fleet
from kalmansac.streaming.inbox import Inbox
from kalmansac.streaming.sync import stream

__all__ = [
    "Estimate",
    "Fleet",
    "Frame",
    "Inbox",
    "KalmanSAC",
    "MultiTracker",
    "Odometer",
    "Status",
    "Track",
    "Tracks",
    "astream",
    "motion",
    "precompile",
    "ransac",
    "read",
    "robust_update",
    "sensors",
    "stream",
    "tune",
]
