"""A simulated robot, live: an IMU at 200 Hz, wheels at 20 Hz, and fixes at 5 Hz that come 0.2 s
late, of which a tenth are wild. It prints the share of a core that each way of running takes.

usage: python sims/robot.py [SECONDS]      (Linux; the ROS node needs `make .venv/ros`)
"""

import json
import os
import site
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pymap3d

import kalmansac as ks
from kalmansac import sim

ROOT, ORIGIN, START = Path(__file__).parent.parent, (46.0, 14.0, 300.0), 1.7e9
ROS_PYTHON = ROOT / ".venv/ros/bin/python"
CONFIG = """
[motion]
model = "Inertial"
vehicle = "car"

[imu]
file = "imu.jsonl"
topic = "imu"

[[sensors]]
model = "Position"
name = "gps"
file = "gps.jsonl"
topic = "fix"
std = 0.5

[[sensors]]
model = "Speed"
name = "wheels"
file = "wheels.jsonl"
topic = "wheels"
std = 0.05

[frame]
origin = [46.0, 14.0]
"""
# DDS sends multicast unless it is told otherwise.
LOOPBACK_ONLY = """<profiles xmlns="http://www.eprosima.com">
<transport_descriptors><transport_descriptor>
<transport_id>local</transport_id><type>UDPv4</type>
<interfaceWhiteList><address>127.0.0.1</address></interfaceWhiteList>
</transport_descriptor></transport_descriptors>
<participant profile_name="local" is_default_profile="true"><rtps>
<useBuiltinTransports>false</useBuiltinTransports>
<userTransports><transport_id>local</transport_id></userTransports>
<builtin><initialPeersList>{0}</initialPeersList>
<metatrafficUnicastLocatorList>{0}</metatrafficUnicastLocatorList></builtin>
</rtps></participant></profiles>
""".format("<locator><udpv4><address>127.0.0.1</address></udpv4></locator>")


def path(t):
    heading = np.arctan2(np.cos(t / 5), np.cos(t / 10))
    return 30 * np.sin(t / 10), 15 * np.sin(t / 5), 0.0, 0.0, 0.0, heading


def drive(seconds, seed=0):
    """The scene, and its messages as (arrival, input, fields) in order of arrival."""
    gps, wheels = ks.sensors.Position(0.5), ks.sensors.Speed(0.05)
    rigs = [sim.Rig(gps, every=40), sim.Rig(wheels, every=10)]
    scene = sim.fly(ks.motion.Inertial("car"), path, rigs, duration=seconds, rate=200, seed=seed)
    rng, names = np.random.default_rng(seed), ("ax", "ay", "az", "gx", "gy", "gz")
    rows = [(c.t, "imu", dict(zip(names, c.u.tolist(), strict=True))) for c in scene.controls]
    for t, sensor, (z,), *_ in (record.reading for record in scene.records):
        if sensor == wheels:
            rows.append((t, "wheels", {"speed": z.item()}))
        else:
            z = z + (t > 2 and rng.random() < 0.1) * rng.normal(0, 30, 3)
            fix = map(float, pymap3d.enu2geodetic(*z, *ORIGIN))
            rows.append((t, "gps", dict(zip(("lat", "lon", "alt"), fix, strict=True))))
    late = [(t + 0.2 * (n == "gps"), n, {"time": round(START + t, 6), **f}) for t, n, f in rows]
    return scene, sorted(late, key=lambda message: message[0])


def record(messages, folder):
    """Write the config, and a file for each input."""
    for name in "imu", "gps", "wheels":
        lines = [json.dumps(fields) + "\n" for _, own, fields in messages if own == name]
        (folder / f"{name}.jsonl").write_text("".join(lines))
    (folder / "robot.toml").write_text(CONFIG)
    return folder / "robot.toml"


def processor_time(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def through_stream(messages, config, *options):
    """In real time. Returns the share of a core, and the counts."""
    command = [sys.executable, "-m", "kalmansac", "stream", "--config", config, *options]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        print("{}", file=process.stdin, flush=True)
        while "malformed" not in process.stderr.readline():  # which shows that it has started
            assert process.poll() is None
        began, used = time.monotonic(), processor_time(process.pid)
        for arrival, _, fields in messages:
            time.sleep(max(began + arrival - time.monotonic(), 0))
            print(json.dumps(fields), file=process.stdin, flush=True)
        share = (processor_time(process.pid) - used) / (time.monotonic() - began)
        return share, process.communicate()[1].splitlines()[-1]


def beside_ros(folder, *arguments):
    """Run ROS's Python in a network namespace of its own, which has only loopback."""
    (profile := folder / "dds.xml").write_text(LOOPBACK_ONLY)
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(ROOT), *site.getsitepackages()]),
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "SYSTEM_DEFAULT",
        "FASTDDS_DEFAULT_PROFILES_FILE": str(profile),
        "ROS_LOG_DIR": str(folder),
        "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin",
    }
    inside = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", ROS_PYTHON]
    return subprocess.run(
        [*inside, *arguments], env=environment, capture_output=True, text=True, timeout=600
    )


def through_node(messages, config, *ros_arguments):
    """What `ros_peer.py` has heard and measured."""
    (plan := config.with_name("messages.json")).write_text(json.dumps(messages))
    peer = Path(__file__).with_name("ros_peer.py")
    done = beside_ros(config.parent, peer, plan, config, *ros_arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def main(seconds=60.0):
    messages = drive(float(seconds))[1]
    with tempfile.TemporaryDirectory() as folder:
        config = record(messages, Path(folder))
        print(f"{len(messages)} messages\n\n| Through | Share of a core | Counts |\n|---|---|---|")
        for options in (), ("--rate", "30"):
            share, counts = through_stream(messages, config, *options)
            print(f"| `{' '.join(['stream', *options])}` | {share:.0%} | {counts} |")
        if ROS_PYTHON.exists():
            heard = through_node(messages, config)
            print(f"| `ros` | {heard['share']:.0%} | {heard['said'].splitlines()[-1]} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
