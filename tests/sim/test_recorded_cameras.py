"""The camera benchmark reads a recording as the scene from which it was written."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from kalmansac.sim.features import View

pytest.importorskip("cv2")
pytest.importorskip("poselib")
import cameras


def test_a_recording_is_read_as_it_was_simulated(tmp_path):
    scene = cameras.simulated(0, 1)
    drive = cameras.Drive(scene, [], 0)
    camera, truth = drive.frames[0].sensor, scene.truth[::10]
    turns = Rotation.from_matrix([View(camera, scene.motion, x).axes for x in truth]).as_quat()
    rows = np.vstack([np.c_[np.full(len(f.z), f.t), f.ids, f.z] for f in drive.frames])
    for name, columns, values in (
        ("tracks", "id u v ur", rows),
        ("imu", "ax ay az gx gy gz", np.c_[drive.samples]),
        ("truth", "x y z qx qy qz qw", np.c_[scene.times[::10], drive.truth, turns]),
    ):
        table = pd.DataFrame(values, columns=["time", *columns.split()])
        table.to_csv(tmp_path / f"{name}.csv.gz", index=False)
    (fx, _, cx), (_, fy, cy), _ = camera.K
    calibration = dict(fx=fx, fy=fy, cx=cx, cy=cy, baseline=camera.baseline, T_imu_cam=camera.pose)
    (tmp_path / "calib.json").write_text(json.dumps(calibration))

    read = cameras.recorded(tmp_path)
    assert_allclose(read.truth[:, :9], truth[:, :9], atol=0.06)  # velocities are differences
    assert_allclose([r.reading.z for r in read.records], [frame.z for frame in drive.frames])
    assert_allclose([control.u for control in read.controls], drive.samples[1])
