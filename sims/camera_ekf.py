"""A textbook error-state EKF for a stereo camera and an IMU, with a chi-square gate on each row.

Its rows are those of `sensors.Camera`: a feature's pixels given those in the frame before, whose
pose it clones, with the noise of both frames. It is told the true pose and velocity at the start.
"""

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.stats import chi2
from stereo_chain import is_stale

# The errors: of the place, velocity, attitude (about the world's axes), biases, and cloned pose.
PLACE, VELOCITY, ANGLES, FORCE, SPIN, LAST_PLACE, LAST_ANGLES = (
    slice(k, k + 3) for k in range(0, 21, 3)
)
POSE, CLONE, EYE = np.r_[PLACE, ANGLES], np.r_[LAST_PLACE, LAST_ANGLES], np.eye(3)


def skew(v):
    """The matrix of the cross product with v, or with each of its rows."""
    return np.cross(EYE, v[..., None, :])


def exponential(turns):
    return Rotation.from_rotvec(turns).as_matrix()


class GatedEKF:
    def __init__(self, imu, camera, start, size):
        self.imu, self.camera, self.gate = imu, camera, chi2.isf(size, 3)
        self.place, self.velocity, self.biases = start[:3], start[3:6], np.zeros(6)
        self.R = Rotation.from_euler("xyz", start[6:9]).as_matrix()
        self.P = np.diag(np.repeat([0, 0.3, 0.01, imu.accel_bias, imu.gyro_bias, 0, 0], 3) ** 2)
        densities = 0, imu.accel_noise, imu.gyro_noise, imu.accel_walk, imu.gyro_walk, 0, 0
        self.Q, self.last = np.diag(np.repeat(densities, 3) ** 2), None

    def predict(self, periods, samples):
        """Each sample is the mean over its period."""
        forces, spins = np.hsplit(samples - self.biases, 2)
        halves, F = exponential(spins * periods[:, None] / 2), np.eye(21)
        for dt, force, half, crossed in zip(periods, forces, halves, skew(forces), strict=True):
            midway = self.R @ half
            change = (midway @ force - [0, 0, self.imu.gravity]) * dt
            self.place = self.place + (self.velocity + change / 2) * dt
            self.velocity, self.R = self.velocity + change, midway @ half
            F[PLACE, VELOCITY], F[VELOCITY, ANGLES] = EYE * dt, -midway @ crossed @ midway.T * dt
            F[VELOCITY, FORCE] = F[ANGLES, SPIN] = -midway * dt
            self.P = F @ self.P @ F.T + self.Q * dt

    def lens(self):
        """The left camera's axes, its place, and its arm from the IMU."""
        mounting = self.R @ np.array(self.camera.pose)[:3]
        return mounting[:, :3], self.place + mounting[:, 3], mounting[:, 3]

    def rows(self, before, now):
        """The innovations of the features that are still ahead, with their Jacobians and noise."""
        K, baseline = np.array(self.camera.K), self.camera.baseline
        (axes, place, arm), (last_axes, last_place, last_arm) = self.lens(), self.last_lens
        # A feature is a ray and an inverse depth, so that far ones are safe.
        to_rays = last_axes @ np.linalg.inv(K)
        by_pixels = np.array([1, 0, -1]) / (K[0, 0] * baseline)
        rays, rho = before[:, :2] @ to_rays[:, :2].T + to_rays[:, 2], (before @ by_pixels)[:, None]
        way = rays + rho * (last_place - place)
        projection = K[[0, 1, 0]] @ axes.T
        right = np.array([0, 0, -K[0, 0] * baseline])
        depth = way @ axes[:, 2:]
        pixels = (way @ projection.T + rho * right) / depth
        by_way = (projection - pixels[:, :, None] * axes[:, 2]) / depth[:, None]
        by_rho = by_way @ (last_place - place) + right / depth
        J = by_way @ (to_rays * [1, 1, 0]) + by_rho[:, :, None] * by_pixels

        H = np.zeros((len(now), 3, 21))
        H[..., LAST_PLACE] = by_way * rho[:, None]
        H[..., PLACE] = -H[..., LAST_PLACE]
        H[..., ANGLES] = by_way @ skew(way + rho * arm)
        H[..., LAST_ANGLES] = -by_way @ skew(rays + rho * last_arm)
        ahead = depth[:, 0] > 0
        return (
            (now - pixels)[ahead, :, None],
            H[ahead],
            self.camera.std**2 * (EYE + J @ J.mT)[ahead],
        )

    def correct(self, errors, H, noise):
        surprise = errors.mT @ np.linalg.solve(H @ self.P @ H.mT + noise, errors)
        kept = surprise[:, 0, 0] < self.gate
        weighted = np.linalg.solve(noise[kept], H[kept]).reshape(-1, 21)
        P = np.linalg.solve(np.eye(21) + self.P @ weighted.T @ H[kept].reshape(-1, 21), self.P)
        self.P, change = (P + P.T) / 2, P @ weighted.T @ errors[kept].ravel()
        self.place, self.velocity = self.place + change[PLACE], self.velocity + change[VELOCITY]
        self.R = exponential(change[ANGLES]) @ self.R
        self.biases = self.biases + change[np.r_[FORCE, SPIN]]

    def update(self, frame):
        """A frame that repeats the last one's pixels only renews the clone."""
        if self.last is not None:
            _, before, now = np.intersect1d(self.last.ids, frame.ids, return_indices=True)
            if not is_stale(self.last.z[before], frame.z[now]):
                self.correct(*self.rows(self.last.z[before], frame.z[now]))
        self.P[CLONE] = self.P[POSE]
        self.P[:, CLONE] = self.P[:, POSE]
        self.last, self.last_lens = frame, self.lens()


def gated(imu, frames, samples, start, size):
    """The camera's position at each frame. `size` is the share of true rows outside the gate."""
    ekf, t = GatedEKF(imu, frames[0].sensor, start, size), frames[0].t
    times, values = samples
    for frame in frames:
        between = times[times.searchsorted(t, "right") : times.searchsorted(frame.t)]
        edges, t = np.r_[t, between, frame.t], frame.t
        middles = (edges[1:] + edges[:-1]) / 2
        ekf.predict(np.diff(edges), np.transpose([np.interp(middles, times, u) for u in values.T]))
        ekf.update(frame)
        yield ekf.lens()[1]
