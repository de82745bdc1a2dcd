"""One contract for every motion and every sensor, and what is particular to some."""

import numpy as np
import pytest
import sky
from catalogue import (
    BIAS,
    BOAT,
    BODY,
    MARKS,
    MOTIONS,
    PLANE,
    RECEIVER,
    ROBOT,
    ROWS,
    SATELLITES,
    SENSORS,
    SPACE,
)
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.stats import chi2

import kalmansac as ks
from kalmansac import motion, sensors
from kalmansac.filter.measurement.binding import bind
from kalmansac.filter.measurement.checking import check
from kalmansac.filter.measurement.linearise import linearised


def slopes(function, x, step):
    columns = [function(x + move) - function(x - move) for move in step * np.eye(len(x))]
    return np.stack(columns, axis=-1) / (2 * step)


def test_the_contracts_cover_every_model():
    tested = {type(model) for model in MOTIONS} | {type(sensor) for sensor, *_ in SENSORS}
    offered = {getattr(package, name) for package in (motion, sensors) for name in package.__all__}
    tested |= {motion.Inertial, motion.Box, sensors.Box, sensors.Radar}  # with tests of their own
    tested |= {motion.RigidBody, sensors.Camera}
    others = {motion.Control, motion.Motion, motion.Transition}
    others |= {sensors.Reading, sensors.Sensor, sensors.Compiled}
    assert offered - tested == others


@pytest.mark.parametrize("size", [1.0, 1e-5])
@pytest.mark.parametrize("model", MOTIONS, ids=lambda model: type(model).__name__)
def test_motion_contract(model, size):
    rng, n = np.random.default_rng(0), len(model.states)
    states, u = size * rng.normal(size=(3, n)), size * rng.normal(size=model.inputs)
    move = model.transition(0.7, u, states)

    def moved(x):
        return model.transition(0.7, u, x[None]).apply(x[None])[0]

    for k, x in enumerate(states):
        assert_allclose(move.apply(states)[k], moved(x), atol=1e-12)
        assert_allclose(move.F[min(k, len(move.F) - 1)], slopes(moved, x, 1e-4), atol=1e-7)
    assert move.noise.shape[:2] == (len(move.F), n)
    louder = model.scaled(4).transition(0.7, u, states).noise
    growth = np.full(louder.shape[2], 2)
    growth[-1] **= 1 + isinstance(model, motion.CoordinatedTurn)  # a term of second order
    assert_allclose(np.abs(louder[:, 0]), growth * np.abs(move.noise[:, 0]), atol=1e-12)


def predictor(sensor, model, context):
    """A function from the state to the rows that it predicts, and their Jacobians."""
    width = 2 if isinstance(sensor, sensors.Position | sensors.RangeBearing) else 1
    spatial = isinstance(sensor, sensors.Velocity) or (model is BODY and not context)
    zeros = np.zeros((ROWS, max(3, np.size(sensor.std)) if spatial else width))
    part = check(bind(sensor, model), sensor.reading(0, zeros, **context))

    def predict(x):
        errors, H = linearised([part], x)
        return -errors * part.std, H * part.std[..., None]

    return predict


def each_of(cases):
    names = [sensor.name[:40] for sensor, *_ in cases]
    return pytest.mark.parametrize(("sensor", "model", "context"), cases, ids=names)


@each_of(SENSORS)
def test_sensor_jacobians_are_the_numerical_ones(sensor, model, context):
    predict = predictor(sensor, model, context)
    for x in np.random.default_rng(0).normal(size=(3, len(model.states))):
        step = 0.1 if model is RECEIVER else 1e-5
        assert_allclose(predict(x)[1], slopes(lambda x: predict(x)[0], x, step), atol=1e-6)


@each_of([case for case in SENSORS if not case[1].imu])
@pytest.mark.parametrize("start", ["prior", "none", "wrong"])
def test_every_sensor_rejects_outliers_and_finds_the_target(sensor, model, context, start):
    rng, n = np.random.default_rng(1), len(model.states)
    x = 2 * rng.normal(size=n)
    x[[k for k, name in enumerate(model.states) if name == "bias"]] = 0
    predict = predictor(sensor, model, context)
    still = motion.Nonlinear(lambda x, dt: x, 1e-6, model.states, angles=model.angles)
    x0, P0 = x + 0.1, np.full(n, 0.04)
    observed = np.isin(model.states, sensor.observed(model))
    if start == "wrong":
        x0 = x + 2.5 * observed * (20 if model is RECEIVER else 1)
        P0 /= 100
    elif start == "none" and not isinstance(sensor, sensors.RangeRate):
        x0, P0 = np.where(observed, 0, x0), np.where(observed, np.inf, P0)
    kf, wrong = ks.KalmanSAC(still, x0, P0), np.arange(ROWS) % 4 == 0
    for t in range(15):
        z = rng.normal(predict(x)[0], sensor.std)
        z[wrong] += rng.uniform(15, 60, z[wrong].shape) * sensor.std
        estimate = kf.step(sensor.reading(t, z, **context))
    assert not estimate.inliers[wrong].any()
    assert estimate.inliers[~wrong].mean() > 0.7
    error = predict(estimate.x)[0] - predict(x)[0]
    assert (
        np.abs(np.sin(error) if np.any(sensor.periods) and model is not RECEIVER else error)
        < 2 * np.array(sensor.std)
    ).all()


def test_a_turn_sampled_slowly_is_followed_from_no_prior():
    t = 4.0 * np.arange(60)
    truth = 4000 * np.column_stack([np.cos(t / 20), np.sin(t / 20)])
    readings = map(sensors.Position(30).reading, t, np.random.default_rng(0).normal(truth, 30))
    track = ks.KalmanSAC(motion.CoordinatedTurn(1, 0.01)).run(readings)
    assert np.abs(track.x[:, :2] - truth).max() < 120


@pytest.mark.parametrize("rate", [0.0, 1e-4, -0.8])
def test_arcs_equal_their_differential_equations(rate):
    def turn(_, x):
        return [x[2], x[3], -rate * x[3], rate * x[2], 0]

    def drive(_, x):
        return [3 * np.cos(x[2]), 3 * np.sin(x[2]), rate]

    for model, slope, x, u in (
        (MOTIONS[3], turn, [1, 2, 3, -1, rate], []),
        (ROBOT, drive, [1, 2, 0.5], [3, rate]),
    ):
        start = np.array([x], dtype=float)
        exact = solve_ivp(slope, (0, 2), x, rtol=1e-11, atol=1e-11).y[:, -1]
        assert_allclose(model.transition(2.0, np.array(u), start).apply(start)[0], exact, atol=1e-8)


def test_readings_mean_what_the_manual_says():
    def reads(sensor, model, x, **context):
        repeated = {key: np.repeat([value], ROWS, axis=0) for key, value in context.items()}
        return predictor(sensor, model, repeated)(np.array(x, dtype=float))[0][0]

    north = [1, 2, np.pi / 2]
    assert_allclose(reads(sensors.Position(1, offset=[2, 1]), ROBOT, north), [0, 4], atol=1e-12)
    lidar = sensors.RangeBearing([1, 1], offset=[2, 0])
    assert_allclose(reads(lidar, ROBOT, north, landmarks=[-2, 4]), [3, np.pi / 2])
    assert_allclose(reads(sensors.Doppler(1), BOAT, [0, 0, 0, 5, np.pi / 2, 0], directions=0), -5)
    spinning = [0, 0, 0, 0, 0, 0.5]
    assert_allclose(reads(sensors.Doppler(1, offset=[2, 0]), BOAT, spinning, directions=[0, 1]), -1)


def test_pseudoranges_include_the_earths_rotation():
    sensor, (_, (place, *_), _) = sensors.Pseudorange(1), sky.drive(steps=2)
    reading = sensor.reading(0, np.zeros(ROWS), satellites=SATELLITES["satellites"])
    z = sensor.predict(np.append(place, 7)[None], reading.context, ("x", "y", "z", "clock_GPS"))[0]
    assert_allclose(z.ravel(), sky.flight(reading.context[:, :3], place) + 7, rtol=0, atol=1e-3)


def track_under(log, trusted=False):
    receiver, readings = sensors.Pseudorange(1.5, trusted=trusted), []
    for t, rows in log.groupby("time"):
        seen = {"satellites": rows[["sat_x", "sat_y", "sat_z"]], "systems": rows.system}
        readings.append(receiver.reading(t, rows.pseudorange, cn0=rows.cn0, **seen))
    return ks.KalmanSAC(RECEIVER).run(readings)


def test_a_first_fix_prefers_the_place_where_the_outliers_read_long():
    drives = (sky.drive(steps=1, count=24, seed=seed, share=0.55)[:2] for seed in range(21))
    errors = [np.linalg.norm(track_under(log).x[:, :3] - truth) for log, truth in drives]
    assert np.median(errors) < 20


def test_a_first_fix_from_few_satellites_allows_for_reflections():
    covered = 0
    for seed in range(30):
        log, truth, _ = sky.drive(steps=1, count=8, seed=seed)
        track = track_under(log)
        error = track.x[0, :3] - truth[0]
        covered += error @ np.linalg.solve(track.P[0, :3, :3], error) < chi2.ppf(0.999, 3)
    assert covered > 20


@pytest.mark.parametrize("seed", [30, 35, 67])  # these lead it to a place that a few rows fit
def test_the_track_returns_when_lasting_reflections_end(seed):
    log, truth, _ = sky.drive(steps=160, count=7, seed=seed, share=0.0)
    rng = np.random.default_rng(seed)
    spells = (rng.random((10, 7)) < 0.5) * rng.uniform(10, 100, (10, 7))
    detours = np.pad(spells.repeat(8, axis=0), ((20, 60), (0, 0))).ravel()
    log["pseudorange"] += detours
    log["cn0"] -= 8 * (detours > 0)
    assert np.linalg.norm(track_under(log).x[:, :3] - truth, axis=1)[120:].max() < 25


@pytest.mark.parametrize(("count", "spread"), [(12, 0), (12, 12), (7, 9)])
@pytest.mark.parametrize("seed", range(2))
def test_noise_under_an_open_sky_is_not_taken_for_reflections(seed, count, spread):
    log, truth, _ = sky.drive(steps=80, count=count, seed=seed, share=0.0)
    log["cn0"] += np.tile(np.linspace(-2 * spread, 0, count) + 5, 80)
    ours, trusting = track_under(log), track_under(log, trusted=True)
    errors = [np.linalg.norm((track.x[:, :3] - truth)[40:]) for track in (ours, trusting)]
    assert errors[0] < 1.2 * errors[1]
    assert ours.inliers[40 * count :].mean() > 0.95


def test_single_precision_needs_a_jacobian():
    def step(f_jacobian, h_jacobian):
        still = motion.Nonlinear(lambda x, dt: np.float32(x), [0.1], ["x"], jacobian=f_jacobian)
        gauge = sensors.Nonlinear(np.float32, 0.01, jacobian=h_jacobian)
        return ks.KalmanSAC(still, [100], 1).run([gauge.reading(t, 101) for t in range(2)])

    def one(*_):
        return [[1]]

    assert_allclose(step(one, one).x, 101, atol=0.01)
    with pytest.raises(ValueError, match=r"f\(x\) is float32"):
        step(None, one)
    with pytest.raises(ValueError, match=r"h\(x\) is float32"):
        step(one, None)


@pytest.mark.parametrize("prior", [(3.13, 0.01), (None, None)])
@pytest.mark.parametrize("states", [(), "heading"])
def test_headings_wrap_around(states, prior):
    kf = ks.KalmanSAC(motion.RandomWalk(1, 1e-4, states=states), *prior)
    estimate = kf.step(sensors.Heading(0.02).reading(0, [3.13, -3.13, 3.14]))
    assert estimate.inliers.all()
    assert np.pi - 0.01 < abs(estimate.x[0]) <= np.pi


def test_hypotheses_on_both_sides_of_the_wrap_merge():
    rng, kf, compass = np.random.default_rng(0), ks.KalmanSAC(ROBOT), sensors.Heading(0.05)
    for t in range(200):
        z = rng.uniform(-3, 3) if t > 5 and rng.random() < 0.2 else rng.normal(np.pi, 0.05)
        estimate = kf.step(compass.reading(t, np.angle(np.exp(1j * z))))
        assert np.pi - 0.25 < abs(estimate.x[2]) <= np.pi
    assert estimate.resets == 0


@pytest.mark.parametrize("heading", [0.4, 3.0, -2.0])
def test_a_robot_learns_its_heading_from_positions_and_again_after_a_kidnap(heading):
    rng, gps, kf = np.random.default_rng(0), sensors.Position(0.3), ks.KalmanSAC(ROBOT)
    place = np.zeros(2)
    for t in range(120):
        if t == 60:
            place, heading = place + 80, heading + 2.8
        estimate = kf.step(gps.reading(t / 2, rng.normal(place, 0.3)), ROBOT.control(t / 2, [2, 0]))
        if t % 60 > 20:
            assert np.cos(estimate.x[2] - heading) > 0.98
            assert_allclose(estimate.x[:2], place, atol=1)
        place = place + np.array([np.cos(heading), np.sin(heading)])


def test_a_turn_is_learned_without_a_prior():
    rng, radar, t = np.random.default_rng(0), sensors.Position(1), np.arange(80.0)
    z = rng.normal(100 * np.column_stack([np.cos(0.15 * t), np.sin(0.15 * t)]), 1)
    z[7::5] += 40
    track = ks.KalmanSAC(motion.CoordinatedTurn(0.01, 1e-5)).run(map(radar.reading, t, z))
    assert_allclose(track.x[30:, 4], 0.15, atol=0.02)
    assert np.flatnonzero(~track.inliers).tolist() == list(range(7, 80, 5))


def test_an_added_bias_is_estimated():
    rng, radio = np.random.default_rng(0), sensors.Range(0.05, bias="bias")
    model, z = PLANE + BIAS, np.linalg.norm(MARKS[:, :2] - [3, 4], axis=1) + 0.8
    kf = ks.KalmanSAC(model, np.zeros(5), [np.inf] * 4 + [1])
    track = kf.run(radio.reading(t, rng.normal(z, 0.05), anchors=MARKS[:, :2]) for t in range(30))
    assert track.to_frame().bias.iloc[-1] == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PLANE + SPACE, "two models have a state 'x'"),
        (lambda: bind(sensors.Position(1, offset=[1, 0]), PLANE), "observes 'heading'"),
        (lambda: bind(sensors.Pseudorange(1), SPACE), "add motion.Clock"),
        (lambda: sensors.RangeBearing(0.1), "range, bearing"),
        (
            lambda: ks.KalmanSAC(RECEIVER).step(
                sensors.Pseudorange(1).reading(0, 2e7, satellites=[1, 2, 3], systems="GLONASS")
            ),
            "not the Clock's: GPS, Galileo",
        ),
        (
            lambda: ks.KalmanSAC(PLANE, np.zeros(4), 1).step(
                sensors.Nonlinear(np.sin, 1).reading(0, 1)
            ),
            r"h\(x\) has shape \(4,\), expected \(1, 1\)",
        ),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()
