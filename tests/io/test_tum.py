"""Tracks in TUM's format."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import kalmansac as ks
from kalmansac.cli import main

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def test_a_pose_is_a_place_and_a_quaternion_that_ends_in_w():
    pose, sensor = [1, 2, 3, 0.3, -0.4, 2.5], ks.sensors.Pose(std=[0.01] * 6)
    readings = [sensor.reading(1.7e9 + k / 8, pose) for k in range(4)]
    ks.write_tum(track := ks.KalmanSAC(ks.motion.RigidBody()).run(readings), "out.tum")
    table = np.loadtxt("out.tum", delimiter=" ")
    assert table[:, :4].tolist() == np.column_stack([track.t, track.x[:, :3]]).tolist()
    assert_allclose(Rotation.from_quat(table[:, 4:]).as_euler("xyz"), track.x[:, 6:9])


def test_the_command_writes_seconds_and_zeros_and_leaves_out_what_is_unobserved():
    rows = [f"2024-01-01T00:00:0{k}Z,{k or ''},{k or ''},{k % 2}" for k in range(6)]
    Path("log.csv").write_text("\n".join(["time,x,y,group", *rows]))
    command = ["track", "log.csv", "--std", "0.1", "--q", "1"]
    assert main([*command, "-o", "out.tum.gz"]) == 0
    expected = [[1704067200 + k, k, k, 0, 0, 0, 0, 1] for k in range(1, 6)]
    assert_allclose(np.loadtxt("out.tum.gz", delimiter=" "), expected, rtol=0, atol=0.05)

    readings = ks.read("log.csv").readings(ks.sensors.Position(0.1))
    ks.write_tum(ks.KalmanSAC(ks.motion.ConstantVelocity(2, 1.0)).run(readings), "out.tum")
    assert_allclose(np.loadtxt("out.tum"), np.loadtxt("out.tum.gz"), rtol=0, atol=1e-9)

    assert main([*command, "-o", "fleet.tum", "--by", "group"]) == 1
    assert main([*command, "--rows", "rows.tum"]) == 1


def test_a_track_without_a_position_is_refused():
    kf = ks.KalmanSAC(ks.motion.RandomWalk(1, 1.0, states=("level",)))
    track = kf.run([ks.sensors.Position(1.0, states=("level",)).reading(0, 1.0)])
    with pytest.raises(ValueError, match="holds x, y and z"):
        ks.write_tum(track, "out.tum")
    assert not Path("out.tum").exists()
