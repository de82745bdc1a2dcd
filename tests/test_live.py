"""`kalmansac stream` as a process, with real sockets and a real broker on loopback."""

import contextlib
import json
import os
import queue
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from paho.mqtt import client as paho
from test_cli import NOISE, in_empty_folder, positions, track  # noqa: F401
from test_formats import PLACE, fixes, sentences

import kalmansac as ks
from kalmansac.cli import main

MOSQUITTO = shutil.which("mosquitto", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
COMMAND, PATIENCE = [sys.executable, "-m", "kalmansac", "stream", *NOISE], 60
LINES = positions().to_json(orient="records", lines=True).splitlines()


class Live:
    """The running command. Its lines come through queues, so that no wait is endless."""

    def __init__(self, *arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen([*COMMAND, *arguments], text=True, **pipes)
        self.out, self.err = queue.Queue(), queue.Queue()
        for pipe, lines in (self.process.stdout, self.out), (self.process.stderr, self.err):
            threading.Thread(target=list, args=(map(lines.put, pipe),), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def send(self, lines):
        print(*lines, sep="\n", file=self.process.stdin, flush=True)

    def estimates(self, count):
        return pd.DataFrame([json.loads(self.out.get(timeout=PATIENCE)) for _ in range(count)])

    def until(self, words):
        while words not in (line := self.err.get(timeout=PATIENCE)):
            assert "Traceback" not in line
        return line

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        assert self.process.wait(PATIENCE) == 0
        return self.until("received")


def piped(lines, *options):
    done = subprocess.run(
        [*COMMAND, *options], input="\n".join(lines), capture_output=True, text=True, check=True
    )
    return pd.DataFrame(map(json.loads, done.stdout.splitlines())), done.stderr


def eventually(condition):
    for _ in range(20 * PATIENCE):
        with contextlib.suppress(OSError):
            if condition():
                return
        time.sleep(0.05)
    pytest.fail("it never happened")


def test_json_lines_equal_the_log_and_bad_messages_are_counted():
    bad = ["{", "[1]", '{"time": 3}', '{"time": 3, "x": "a"}', '{"x": 1}', "[" * 9000]
    bad += ['{"time": 3, "x": 1, "note": "' + "a" * 200_000 + '"}', '{"time": NaN, "x": 1}']
    out, said = piped([bad[2], *LINES[:9], *bad, "", *LINES[9:], LINES[5]])
    clean = track(positions(), *NOISE)
    pd.testing.assert_frame_equal(out[clean.columns], clean, check_dtype=False)
    assert said.endswith("130 received, 120 stepped, 1 late, 0 dropped, 9 malformed, 0 restarts\n")


def test_nmea_is_cleaned():
    out, said = piped(sentences(fixes()))
    clean = track(fixes(), *NOISE)
    assert_allclose(out[PLACE[:2]], clean[PLACE[:2]], atol=1e-5, rtol=0)
    assert_allclose(out[["v_east", "v_north"]][1:], clean[["v_east", "v_north"]][1:], atol=0.2)
    assert (out.outliers.sum(), out.time[60]) == (12, "2024-03-26T00:00:00.000Z")
    assert "0 malformed" in said


def test_ranges_of_two_tags_meet_by_time():
    anchors, tags = np.array([[0, 0], [90, 0], [0, 90], [90, 90]]), {"a": [20, 30], 7: [60, 10]}
    lines = [
        json.dumps(
            {"Tag": tag, "t": 1_700_000_000_000 + 100 * k, "range": np.linalg.norm(anchor - place)}
            | {"anchor_x": int(anchor[0]), "anchor_y": int(anchor[1])}
        )
        for k in range(5)
        for anchor in anchors
        for tag, place in tags.items()
    ]
    out = piped(lines, "--by", "tag", "--lateness", "9")[0]
    assert (out.inliers.tolist(), out.time.max()) == ([4] * 10, 1_700_000_000_400)
    assert_allclose(out[["x", "y"]], [tags[tag] for tag in out.tag], atol=0.01)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_flushes_what_is_held(number):
    with Live("--lateness", "1000") as live:
        live.send([*LINES[:5], "the end"])
        live.until("malformed reading")
        assert "5 stepped" in live.stop(number)
        assert live.estimates(5).time.tolist() == [0, 1, 2, 3, 4]


def test_it_resumes_after_being_killed():
    with Live("--checkpoint", "kf.npz") as live:
        live.send(LINES[:50])
        eventually(lambda: ks.KalmanSAC.load("kf.npz").t == 49)
    resumed = piped(LINES[49:], "--checkpoint", "kf.npz")[0]
    assert resumed.equals(piped(LINES)[0][50:].reset_index(drop=True))
    assert ks.KalmanSAC.load("kf.npz").t == 119


def test_udp_listens_on_loopback():
    with Live("udp://:0") as live, socket.socket(type=socket.SOCK_DGRAM) as sender:
        host, port = live.until("listening on").split()[-1].split(":")
        assert host == "127.0.0.1"
        for message in b"\xff\xfe", LINES[0].encode(), "\n".join(LINES[1:4]).encode():
            sender.sendto(message, (host, int(port)))
        assert live.estimates(4).time.tolist() == [0, 1, 2, 3]
        assert "1 malformed" in live.stop()


@contextlib.contextmanager
def broker(port):
    """Mosquitto, with a client of its own; and what that hears on the topic "out"."""
    with subprocess.Popen([MOSQUITTO, "-p", str(port)], stderr=subprocess.DEVNULL) as process:
        client, heard = paho.Client(paho.CallbackAPIVersion.VERSION2), queue.Queue()
        client.on_message = lambda *event: heard.put(json.loads(event[2].payload))
        try:
            eventually(lambda: client.connect("127.0.0.1", port) == 0)
            client.subscribe("out", qos=1)
            client.loop_start()
            yield client, heard
        finally:
            client.disconnect()
            client.loop_stop()
            process.kill()


@pytest.mark.skipif(not MOSQUITTO, reason="the MQTT tests need Mosquitto, which is not installed")
def test_mqtt_in_and_out_through_a_broker_that_starts_late_and_restarts():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with Live(f"mqtt://:{port}/in/+", "-o", f"mqtt://:{port}/out") as live:
        live.until("trying again")
        for times in range(10), range(10, 20):
            with broker(port) as (client, heard):
                live.until("subscribed")
                for message in " " * 100_000, *(LINES[t] for t in times):
                    client.publish("in/gps", message, qos=1)
                seen = set()
                while not seen >= set(times):  # one may come twice
                    seen.add(heard.get(timeout=PATIENCE)["time"])
                if times[0]:
                    assert "22 received, 20 stepped, 0 late, 0 dropped, 2 malformed" in live.stop()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["log.jsonl"], "write < FILE"),
        (["-o", "out.jsonl"], "write > out.jsonl"),
        (["udp://"], "needs a port"),
        (["mqtt://localhost"], "needs a topic"),
        (["mqtt://me:secret@localhost/a"], "KALMANSAC_MQTT_PASSWORD"),
        (["mqtt:///#", "-o", "mqtt:///out"], "read back"),
        (["--checkpoint", "missing/kf.npz"], "cannot write"),
    ],
)
def test_mistakes_are_named(arguments, message, capsys):
    assert main(["stream", *arguments]) == 1
    said = capsys.readouterr().err
    assert message in said
    assert "secret" not in said
