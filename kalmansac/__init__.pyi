from . import extending, motion, ransac, sensors
from .filter.from_filterpy import robust_update
from .filter.many.frame import Frame
from .filter.many.tracker import MultiTracker
from .filter.many.tracks import Tracks
from .filter.odometer import Odometer
from .filter.results.estimate import Estimate
from .filter.results.track import Track
from .filter.status import Status
from .filter.tracker import KalmanSAC
from .filter.tuning.tune import tune
from .filter.warming import precompile
from .io.reading import read
from .io.tum import write_tum
from .streaming.aio import astream
from .streaming.fleet import Fleet
from .streaming.inbox import Inbox
from .streaming.sync import stream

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
    "extending",
    "motion",
    "precompile",
    "ransac",
    "read",
    "robust_update",
    "sensors",
    "stream",
    "tune",
    "write_tum",
]
