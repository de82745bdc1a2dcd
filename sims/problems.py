"""Fitting problems with known answers: a model, its data, and that data without faults."""

import numpy as np
from scipy.spatial.transform import Rotation

from kalmansac import ransac

K = np.array([[900.0, 0, 480], [0, 880, 510], [0, 0, 1]])


def flat(rng, rows, dims):
    normal = rng.normal(size=dims)
    normal /= np.linalg.norm(normal)
    points = rng.uniform(-10, 10, (rows, dims))
    return [points - np.outer(points @ normal - rng.normal(0, 2), normal)]


def round_(rng, rows, dims):
    ways = rng.normal(size=(rows, dims))
    return [
        rng.uniform(-3, 3, dims) + rng.uniform(4, 7) * ways / np.linalg.norm(ways, axis=1)[:, None]
    ]


def axial(rng, rows, radius):
    points = rng.uniform(-8, 8, (rows, 1)) * [0.0, 0, 1]
    angles = rng.uniform(0, 2 * np.pi, rows)
    points[:, :2] = radius * np.column_stack([np.cos(angles), np.sin(angles)])
    return [Rotation.from_rotvec(rng.uniform(-2, 2, 3)).apply(points) + rng.normal(size=3)]


def curve(rng, rows, inputs, degree):
    X = rng.uniform(-10, 10, (rows, inputs))
    return [X, (X / 10) ** degree @ rng.uniform(3, 6, inputs)[:, None] + X[:, :1] / 3 + 1]


def moved(rng, rows, dims, scale=1.0, shear=0.0):
    turn = Rotation.from_rotvec(rng.uniform(-3, 3, 3) * [dims == 3, dims == 3, 1]).as_matrix()
    A = scale * turn[:dims, :dims] + shear * rng.uniform(-1, 1, (dims, dims))
    return [src := rng.uniform(-7, 7, (rows, dims)), src @ A.T + rng.normal(size=dims)]


def views(rng, rows, depth):
    """Landmarks, and their pixels in two cameras."""
    world = rng.uniform([-3, -3, 6], [3, 3, 6 + depth], (rows, 3))
    other = Rotation.from_rotvec(rng.normal(0, 0.1, 3)).apply(world) + rng.normal([1, 0, 0], 0.3)
    return [world, *((points @ K.T)[:, :2] / points[:, 2:] for points in (world, other))]


PROBLEMS = {
    "line": (ransac.Line(), lambda rng, rows: flat(rng, rows, 2)),
    "plane": (ransac.Plane(), lambda rng, rows: flat(rng, rows, 3)),
    "regression": (ransac.Regression(), lambda rng, rows: curve(rng, rows, 2, 1)),
    "polynomial": (ransac.Polynomial(3), lambda rng, rows: curve(rng, rows, 1, 3)),
    "circle": (ransac.Circle(), lambda rng, rows: round_(rng, rows, 2)),
    "sphere": (ransac.Sphere(), lambda rng, rows: round_(rng, rows, 3)),
    "line 3-D": (ransac.Line3D(), lambda rng, rows: axial(rng, rows, 0)),
    "cylinder": (ransac.Cylinder(), lambda rng, rows: axial(rng, rows, 3)),
    "rigid 2-D": (ransac.Rigid(), lambda rng, rows: moved(rng, rows, 2)),
    "rigid 3-D": (ransac.Rigid(), lambda rng, rows: moved(rng, rows, 3)),
    "similarity 2-D": (ransac.Similarity(), lambda rng, rows: moved(rng, rows, 2, 1.3)),
    "similarity 3-D": (ransac.Similarity(), lambda rng, rows: moved(rng, rows, 3, 0.7)),
    "affine 2-D": (ransac.Affine(), lambda rng, rows: moved(rng, rows, 2, shear=0.3)),
    "affine 3-D": (ransac.Affine(), lambda rng, rows: moved(rng, rows, 3, shear=0.3)),
    "homography": (ransac.Homography(), lambda rng, rows: views(rng, rows, 0)[1:]),
    "fundamental": (ransac.Fundamental(), lambda rng, rows: views(rng, rows, 5)[1:]),
    "relative pose": (ransac.RelativePose(K), lambda rng, rows: views(rng, rows, 5)[1:]),
    "pose": (ransac.Pose(K), lambda rng, rows: views(rng, rows, 5)[::2]),
}


class Problem:
    """The last array has noise, and its first rows are replaced by uniform outliers."""

    def __init__(self, name, seed, rows=300, share=0.5, noise=1.0):
        rng, (self.model, make) = np.random.default_rng(seed), PROBLEMS[name]
        pixels = name in ("homography", "fundamental", "pose", "relative pose")
        self.exact, self.good = make(rng, rows), np.arange(rows) >= share * rows
        self.std = 0.5 if pixels else 0.05
        last = rng.normal(self.exact[-1], noise * self.std)
        last[~self.good] = rng.uniform(*(0, 1000) if pixels else (-10, 10), last[~self.good].shape)
        self.data, self.threshold = [*self.exact[:-1], last], 4 * self.std

    def error(self, params):
        """The RMS distance of the faultless rows, in deviations of the noise."""
        if params is None:
            return np.inf
        return np.sqrt(np.mean(self.model.residuals(params, *self.exact) ** 2)) / self.std


def several(name, seed, count, rows, clutter):
    """The model, its data, and the true labels."""
    parts = [Problem(name, 100 * seed + k, rows, 0.0) for k in range(count)]
    parts.append(Problem(name, 100 * seed + count, clutter, 1.0))
    data = [np.vstack(arrays) for arrays in zip(*(part.data for part in parts), strict=True)]
    return parts[0].model, data, np.repeat([*range(count), -1], [rows] * count + [clutter])


def mislabelled(truth, labels):
    """The share of rows, once the structures are matched as well as they can be."""
    from scipy.optimize import linear_sum_assignment

    counts = np.zeros((truth.max() + 2, labels.max() + 2))
    np.add.at(counts, (truth + 1, labels + 1), 1)
    matched = counts[1:, 1:][linear_sum_assignment(counts[1:, 1:], maximize=True)]
    return 1 - (matched.sum() + counts[0, 0]) / len(truth)


def laser_scan(seed):
    """270 beams in a room with walls 1.5, 2.5 and 4 m off, and a heap of furniture."""
    rng, angles = np.random.default_rng(seed), np.radians(np.linspace(-90, 90, 270))
    ways = np.column_stack([np.cos(angles), np.sin(angles)])
    ranges = 1 / (ways @ [[1 / 4, 0, 0], [0, 1 / 1.5, -1 / 2.5]]).max(axis=1)
    ranges[60:100] = rng.uniform(1.3, 2.1, 40)
    return rng.normal(ranges, 0.01)[:, None] * ways


def street(seed, rows):
    """A lidar's points, densest near it, and their labels: the ground, two walls, and bushes."""
    rng = np.random.default_rng(seed)
    labels = rng.choice([0, 1, 2, -1], rows, p=[0.55, 0.1, 0.1, 0.25])
    points = np.column_stack([rng.laplace(0, 9, rows), rng.uniform([-9, -1.5], [12, 2], (rows, 2))])
    for label, (axis, value) in enumerate([(2, -1.8), (1, -9), (1, 12)]):
        points[labels == label, axis] = rng.normal(value, 0.04, np.sum(labels == label))
    bushes = rng.uniform([-40, -7, -0.3], [40, 10, 1], (30, 3))
    points[labels < 0] = rng.normal(bushes[rng.integers(30, size=np.sum(labels < 0))], 0.6)
    return points, labels
