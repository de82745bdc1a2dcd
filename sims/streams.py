"""What streams cost over bare steps, and how memory grows with a stream.

usage: python sims/streams.py [SCALE]      (Linux or macOS; a SCALE below 1 shrinks every run)
"""

import asyncio
import resource
import sys
import time

import numpy as np
from scenes import fixes

import kalmansac as ks

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10  # in the units of ru_maxrss
SENSOR = ks.sensors.Position(1.0)


def new_filter():
    return ks.KalmanSAC(ks.motion.ConstantVelocity(2, 0.1))


async def replay(readings):
    for reading in readings:
        yield reading


async def consume(*sources, lateness, each=lambda estimate: None):
    async with ks.astream(new_filter(), *map(replay, sources), lateness=lateness) as estimates:
        async for estimate in estimates:
            each(estimate)


def bare(readings):
    kf = new_filter()
    for reading in readings:
        kf.step(reading)


def seconds(run, readings):
    start = time.process_time()
    run(readings)
    return time.process_time() - start


def overhead():
    readings = list(map(SENSOR.reading, *fixes(int(10_000 * SCALE))))
    drivers = {
        "stream": lambda r: all(ks.stream(new_filter(), r, lateness=2.5)),
        "astream": lambda r: asyncio.run(consume(r, lateness=0)),
        "astream, two sources, lateness": lambda r: asyncio.run(
            consume(r[::2], r[1::2], lateness=2.5)
        ),
    }
    for name, run in drivers.items():
        ratio = np.median([seconds(run, readings) / seconds(bare, readings) for _ in range(7)])
        print(f"{name}: {ratio:.2f} times the cost of bare steps")


def long_stream():
    count, lap = int(2_000_000 * SCALE), fixes(628)[1]

    def report(estimate):
        if (done := estimate.t + 1) in (count // 10, count):
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / MEGABYTE
            print(f"peak memory after {done:,.0f} readings: {peak:.1f} MB")

    readings = (SENSOR.reading(k, lap[k % len(lap)]) for k in range(count))
    asyncio.run(consume(readings, lateness=2.5, each=report))


ks.precompile()
long_stream()
overhead()
