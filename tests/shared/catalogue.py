"""Every motion and every sensor, for the tests that all must pass."""

import numpy as np
import sky

from kalmansac import motion, sensors

PLANE, SPACE = motion.ConstantVelocity(2, 0.1), motion.ConstantVelocity(3, 0.1)
ROBOT, BIAS = motion.Wheeled(0.01, 0.001), motion.RandomWalk(1, 1e-6, states="bias")
BOAT = PLANE + motion.Nonlinear(
    lambda x, dt: [x[0] + dt * x[1], x[1]], [0, 0.01], ["heading", "turn_rate"], angles="heading"
)
RECEIVER = SPACE + motion.Clock(["GPS", "Galileo"])


def pendulum(x, dt, u):
    return [x[0] + dt * x[1], x[1] + dt * (u[0] - np.sin(x[0]))]


MOTIONS = [
    BIAS,
    PLANE,
    motion.ConstantAcceleration(2, 1.0),
    motion.CoordinatedTurn(0.1, 0.01),
    ROBOT,
    motion.Clock(["A", "B"]),
    motion.Continuous([[0, 1], [-2, -1]], [0, 1], [0, 1]),
    motion.Discrete([[1, 1], [0, 0.5]], 0.1, dt=0.1),
    motion.Nonlinear(
        pendulum, lambda dt: dt * np.eye(2), ["angle", "rate"], angles="angle", inputs=1
    ),
    BIAS + ROBOT + motion.Clock(),
]
BODY, CAR = motion.Inertial(), motion.Inertial("car") + BIAS
ROWS = 12
_rng = np.random.default_rng(0)
MARKS, EPOCH = _rng.uniform(-30, 30, (ROWS, 3)), sky.drive(steps=2)[0][:ROWS]
SATELLITES = {"satellites": EPOCH[["sat_x", "sat_y", "sat_z"]], "cn0": np.full(ROWS, 45)}
SEEN = {"landmarks": MARKS[:, :2]}
SENSORS = [
    (sensors.Position(0.1), PLANE, {}),
    (sensors.Position(0.1, offset=[1, -2]), ROBOT, {}),
    (sensors.Velocity(0.1), SPACE, {}),
    (sensors.Heading(0.01), ROBOT, {}),
    (sensors.Heading(0.01, bias="bias"), ROBOT + BIAS, {}),
    (sensors.Linear([[1, 2]], 0.1, states=["vy", "x"]), PLANE, {}),
    (sensors.Range(0.1), SPACE, {"anchors": MARKS}),
    (sensors.Range(0.1, offset=[0.5, 0.2], bias="bias"), ROBOT + BIAS, {"anchors": MARKS[:, :2]}),
    (sensors.Bearing(0.01), PLANE, SEEN),
    (sensors.Bearing(0.01, offset=[0.5, 0.2]), ROBOT, SEEN),
    (sensors.RangeBearing([0.1, 0.01]), SPACE, SEEN),
    (sensors.RangeBearing([0.1, 0.01], offset=[0.5, 0.2]), ROBOT, SEEN),
    (sensors.Doppler(0.05), SPACE, {"directions": MARKS}),
    (sensors.Doppler(0.05, offset=[2, 1]), BOAT, {"directions": MARKS[:, 0]}),
    (sensors.Pseudorange(1, sky.ORIGIN), RECEIVER, {**SATELLITES, "systems": EPOCH.system}),
    (sensors.RangeRate(0.1, sky.ORIGIN), RECEIVER, {**SATELLITES, "velocities": MARKS * 100}),
    (sensors.Position(0.1, offset=[1, -2, 3]), BODY, {}),
    (sensors.Velocity(0.1, offset=[1, -2, 3]), BODY, {}),
    (sensors.Range(0.1, offset=[1, -2, 3]), BODY, {"anchors": MARKS}),
    (sensors.Speed(0.1, offset=[1, -2], scale="bias"), CAR, {}),
    (
        sensors.Doppler(0.05, offset=[2, 1, 0.5], mounting=[0.1, 0.2, 1]),
        BODY,
        {"directions": MARKS},
    ),
    (sensors.Magnetometer(0.1, [0, 20, -40]), BODY, {}),
    (sensors.Attitude(0.01), BODY, {}),
    (sensors.Pose([0.1] * 6, offset=[1, -2, 3]), BODY, {}),
    (
        sensors.Nonlinear(lambda x, m: np.hypot(*(m - x).T), 0.1, states=["x", "y"]),
        PLANE,
        {"context": MARKS[:, :2]},
    ),
]
