"""Starts `kalmansac ros`, sends it a robot's messages in real time, and prints its answers.

`robot.py` runs this. The arguments are a file of messages, a config, and any of ROS's for the node,
whose inputs must come to be /imu, /fix and /wheels.
"""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import rclpy
from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Odometry
from rclpy.qos import QoSProfile, ReliabilityPolicy
from robot import processor_time
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Imu, NavSatFix


def stamp(t):
    sec, micros = divmod(round(t * 1e6), 10**6)
    return Time(sec=sec, nanosec=1000 * micros)


def message_of(name, fields):
    message = {"imu": Imu, "gps": NavSatFix, "wheels": Odometry}[name]()
    message.header.stamp, values = stamp(fields["time"]), list(fields.values())[1:]
    if name == "imu":
        a, g = message.linear_acceleration, message.angular_velocity
        a.x, a.y, a.z, g.x, g.y, g.z = values
    elif name == "gps":
        message.latitude, message.longitude, message.altitude = values
        message.status.status = 0
    else:
        message.twist.twist.linear.x = values[0]
    return message


def row_of(message):
    place, turn = message.pose.pose.position, message.pose.pose.orientation
    t = message.header.stamp.sec + message.header.stamp.nanosec / 1e9
    frames = f"{message.header.frame_id} {message.child_frame_id}"
    pose = place.x, place.y, place.z, turn.x, turn.y, turn.z, turn.w
    return frames, t, *pose, message.twist.twist.linear.x, message.pose.covariance[0]


def main(plan, config, *ros_arguments):
    messages = [
        (t, n, message_of(n, f), f["time"]) for t, n, f in json.loads(Path(plan).read_text())
    ]
    command = [sys.executable, "-m", "kalmansac", "ros", "--config", config, "--ros-args"]
    with subprocess.Popen([*command, *ros_arguments], stderr=subprocess.PIPE, text=True) as other:
        try:
            heard = converse(messages, other, "use_sim_time:=true" in ros_arguments)
        finally:
            other.send_signal(signal.SIGTERM)
        print(json.dumps(heard | {"said": other.communicate()[1], "status": other.returncode}))


def converse(messages, other, simulated):
    rclpy.init(args=[])
    node, heard = (
        rclpy.create_node("robot"),
        {"odometry/filtered": [], "odometry/map": [], "health": []},
    )
    for topic in list(heard)[:2]:
        node.create_subscription(Odometry, topic, heard[topic].append, 10_000)
    node.create_subscription(DiagnosticArray, "/diagnostics", heard["health"].append, 1000)
    quick = QoSProfile(depth=1000, reliability=ReliabilityPolicy.BEST_EFFORT)
    topics = {"imu": (Imu, "/imu"), "gps": (NavSatFix, "/fix"), "wheels": (Odometry, "/wheels")}
    publishers = {name: node.create_publisher(*own, quick) for name, own in topics.items()}
    clock = node.create_publisher(Clock, "/clock", 10)
    executor = rclpy.executors.SingleThreadedExecutor()
    executor.add_node(node)

    def listen(until):
        while (left := until - time.monotonic()) > 0:
            executor.spin_once(left)

    while other.poll() is None and not all(p.get_subscription_count() for p in publishers.values()):
        listen(time.monotonic() + 0.1)
    if other.poll() is not None:
        return {}
    listen(time.monotonic() + 1)  # until the node has matched them too
    began, used = time.monotonic(), processor_time(other.pid)
    for arrival, name, message, t in messages:
        listen(began + arrival)
        if simulated and name == "imu":
            clock.publish(Clock(clock=stamp(t)))
        publishers[name].publish(message)
    share = (processor_time(other.pid) - used) / (time.monotonic() - began)
    listen(time.monotonic() + 1)
    health = [
        {s.name: [s.level[0], s.message, {v.key: v.value for v in s.values}] for s in array.status}
        for array in heard.pop("health")
    ]
    return {k: list(map(row_of, own)) for k, own in heard.items()} | {
        "health": health,
        "share": share,
    }


main(*sys.argv[1:])
