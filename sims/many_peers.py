"""Other libraries' trackers, for many.py. Each yields its ids and places after each frame."""

import math
from datetime import datetime, timedelta
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np

NEIGHBOURS = 5  # the rows that Stone Soup weighs for each track, which its k-d tree finds
MOST_JOINT = 200  # the joint hypotheses that its JPDA lists for a group of tracks


def pooled(frame):
    return np.vstack(list(frame.values()))


def corners(rows):
    return np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:4]])


def sides(boxes):
    boxes = np.reshape(boxes, (-1, 4))
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def contests(hypotheses):
    """The groups of tracks that are linked by rows in their gates, each with those rows."""
    groups = []
    for track, options in hypotheses.items():
        tracks, rows = {track}, {option.measurement for option in options if option}
        for group in [group for group in groups if group[1] & rows]:
            groups.remove(group)
            tracks, rows = tracks | group[0], rows | group[1]
        groups.append((tracks, rows))
    return groups


def grouped_jpda(gater):
    """Stone Soup's JPDA lists the joint hypotheses of all tracks, which takes exponential time.

    So it gets one group at a time, which is exact. Its belief propagation gets the large groups.
    """
    from stonesoup.dataassociator.probability import JPDA, JPDAwithLBP

    def associate(tracks, rows, when):
        hypotheses, found = gater.generate_hypotheses(tracks, rows, when), {}
        known = SimpleNamespace(hypothesise=lambda track, *_, **__: hypotheses[track])
        for group, near in contests(hypotheses):
            joint = math.prod(len(hypotheses[track]) for track in group)
            method = JPDA if joint <= MOST_JOINT else JPDAwithLBP
            found |= method(known).associate(group, near, when)
        return found

    return SimpleNamespace(associate=associate)


def stone_soup(run, joint, hits=3, trial=2, misses=3, gate=3.5, q_factor=1):
    """So many `hits` confirm a track. `trial` misses in a row end it before, and `misses` after."""
    from stonesoup.dataassociator.tree import DetectionKDTreeGNN2D, KDTreeJPDA
    from stonesoup.deleter.time import UpdateTimeStepsDeleter
    from stonesoup.hypothesiser.distance import DistanceHypothesiser
    from stonesoup.hypothesiser.probability import PDAHypothesiser
    from stonesoup.initiator.simple import MultiMeasurementInitiator
    from stonesoup.measures import Mahalanobis
    from stonesoup.models.measurement.linear import LinearGaussian
    from stonesoup.models.transition import linear
    from stonesoup.predictor.kalman import KalmanPredictor
    from stonesoup.tracker.simple import MultiTargetMixtureTracker, MultiTargetTracker
    from stonesoup.types.detection import Detection
    from stonesoup.types.state import GaussianState
    from stonesoup.updater.kalman import KalmanUpdater

    told, axis = run.told, linear.ConstantVelocity(run.told.q * q_factor)
    sensor = LinearGaussian(4, (0, 2), told.std**2 * np.eye(2))
    predictor = KalmanPredictor(linear.CombinedLinearGaussianTransitionModel([axis, axis]))
    updater = KalmanUpdater(sensor)
    common = {"predictor": predictor, "updater": updater, "number_of_neighbours": NEIGHBOURS}
    distances = DistanceHypothesiser(predictor, updater, Mahalanobis(), missed_distance=gate)
    associator = nearest = DetectionKDTreeGNN2D(hypothesiser=distances, **common)
    if joint:
        inside = 1 - math.exp(-(gate**2) / 2)
        odds = PDAHypothesiser(predictor, updater, told.density, told.detection, inside)
        associator = grouped_jpda(KDTreeJPDA(hypothesiser=odds, **common))
    prior = GaussianState(np.zeros(4), np.diag([0, told.speed**2] * 2))
    initiator = MultiMeasurementInitiator(
        prior, UpdateTimeStepsDeleter(trial), nearest, updater, sensor, min_points=hits
    )

    def scans():
        for t, frame in zip(run.times, run.frames, strict=True):
            when = datetime(2000, 1, 1) + timedelta(seconds=t - run.times[0])
            yield when, {Detection(row, when, sensor) for row in pooled(frame)}

    kind, ids = MultiTargetMixtureTracker if joint else MultiTargetTracker, {}
    for _, tracks in kind(initiator, UpdateTimeStepsDeleter(misses), scans(), associator, updater):
        places = np.reshape([track.state_vector[::2, 0] for track in tracks], (-1, 2))
        yield [ids.setdefault(track.id, len(ids) + 1) for track in tracks], places


def norfair_objects(library, tracker, frames, coast):
    """A track is reported for `coast` frames after its last row."""
    for k, shapes in enumerate(frames):
        found = tracker.update([library.Detection(shape, data=k) for shape in shapes])
        found = [one for one in found if k - one.last_detection.data <= coast]
        yield [one.id for one in found], [one.estimate for one in found]


def norfair_points(run, module, delay=2, life=6, coast=2, gate=6, q_factor=1):
    """It counts frames and not seconds, so the noises are those of a typical frame."""
    library, told, dt = import_module(module), run.told, np.median(np.diff(run.times))
    noise = library.OptimizedKalmanFilterFactory(
        R=told.std**2, Q=told.q * q_factor * dt**3, pos_variance=told.std**2,
        vel_variance=(told.speed * dt) ** 2,
    )  # fmt: skip
    tracker = library.Tracker(
        "euclidean", gate * told.std, hit_counter_max=delay + life, initialization_delay=delay,
        filter_factory=noise,
    )  # fmt: skip
    frames = (pooled(frame)[:, None] for frame in run.frames)
    for ids, places in norfair_objects(library, tracker, frames, coast):
        yield ids, np.reshape(places, (-1, 2))


def norfair_boxes(run, module, delay=1, life=30, coast=2, overlap=0.3, score=0.5):
    library = import_module(module)
    tracker = library.Tracker("iou", 1 - overlap, hit_counter_max=life, initialization_delay=delay)
    tables = map(pooled, run.frames)
    frames = (corners(rows[rows[:, 4] >= score]).reshape(-1, 2, 2) for rows in tables)
    for ids, boxes in norfair_objects(library, tracker, frames, coast):
        yield ids, sides(boxes)


def roboflow(run, kind, **settings):
    import supervision
    import trackers

    rate = round(1 / np.median(np.diff(run.times)))
    tracker = getattr(trackers, kind)(frame_rate=rate, **settings)
    for rows in map(pooled, run.frames):
        found = tracker.update(supervision.Detections(corners(rows), confidence=rows[:, 4]))
        named = found.tracker_id >= 0
        yield found.tracker_id[named], sides(found.xyxy[named])


# For each peer: its module, its tracker, and the values to try for each setting, from the first.
SOUP = {
    "hits": (3, 2, 5), "trial": (2, 1, 3, 4), "misses": (3, 2, 6, 12), "gate": (3.5, 2.5),
    "q_factor": (1, 3),
}  # fmt: skip
POINTS = {
    "Stone Soup GNN": ("stonesoup", partial(stone_soup, joint=False), SOUP),
    "Stone Soup JPDA": ("stonesoup", partial(stone_soup, joint=True), SOUP),
    "norfair": (
        "norfair",
        partial(norfair_points, module="norfair"),
        {
            "gate": (6, 3, 4.5, 9), "delay": (2, 1, 4, 8), "life": (6, 2, 15),
            "coast": (2, 0, 1, 5, 15), "q_factor": (1, 10, 100),
        },
    ),
}  # fmt: skip
HIGH = {"high_conf_det_threshold": (0.6, 0.4), "lost_track_buffer": (30, 60)}
START = {"track_activation_threshold": (0.7, 0.6)}
BOXES = {
    "ByteTrack": ("trackers", partial(roboflow, kind="ByteTrackTracker"), HIGH | START),
    # There are no images, from which it would take the camera's motion.
    "BoT-SORT": (
        "trackers",
        partial(roboflow, kind="BoTSORTTracker", enable_cmc=False),
        HIGH | START,
    ),
    "OC-SORT": (
        "trackers",
        partial(roboflow, kind="OCSORTTracker"),
        HIGH | {"minimum_consecutive_frames": (3, 1)},
    ),
    "norfair": (
        "norfair",
        partial(norfair_boxes, module="norfair"),
        {"score": (0.5, 0.7), "coast": (2, 8), "overlap": (0.3, 0.2)},
    ),
}
# A port of norfair, so only its speed is measured.
RUST_POINTS = {"norfair_rs": ("norfair_rs", partial(norfair_points, module="norfair_rs"), {})}
RUST_BOXES = {"norfair_rs": ("norfair_rs", partial(norfair_boxes, module="norfair_rs"), {})}


def installed(peers):
    """The tracker and the grid of each peer that can run."""
    found = {name: rest for name, (module, *rest) in peers.items() if find_spec(module)}
    for name, (module, *_) in peers.items():
        if name not in found:
            print(f"{name} is skipped: {module} is not installed.")
    return found
