"""An asyncio consumer fuses a fast, prompt velocity sensor with a slow, delayed, cluttered camera.

usage: python examples/fusion.py [SECONDS]
"""

import asyncio
import sys

import numpy as np

import kalmansac as ks

SECONDS = float(sys.argv[1]) if len(sys.argv) > 1 else 4.0
rng = np.random.default_rng(0)
flow, camera = ks.sensors.Velocity(std=0.1), ks.sensors.Position(std=0.3)


def position(t):
    return 5 * np.array([np.cos(t), np.sin(t)])


def read_flow(t):
    return flow.reading(t, rng.normal(position(t + np.pi / 2), flow.std))


def read_camera(t):
    target, clutter = rng.normal(position(t), camera.std, (4, 2)), rng.uniform(-20, 20, (6, 2))
    return camera.reading(t, np.vstack([target, clutter]))


async def source(read, rate, delay):
    """Each reading is stamped when it is taken, and arrives `delay` later."""
    loop = asyncio.get_running_loop()
    start = loop.time()
    for t in np.arange(0, SECONDS, 1 / rate):
        await asyncio.sleep(start + t + delay - loop.time())
        yield read(t)


async def main():
    kf = ks.KalmanSAC(ks.motion.ConstantVelocity(dims=2, q=4.0))
    sources = source(read_flow, rate=50, delay=0.005), source(read_camera, rate=4, delay=0.15)
    async with ks.astream(kf, *sources, lateness=0.4) as estimates:
        async for estimate in estimates:
            if any(reading.sensor == camera for reading in estimate.readings):
                error = np.linalg.norm(estimate.x[:2] - position(estimate.t))
                rejected = (~estimate.inliers).sum()
                print(f"t = {estimate.t:.2f} s: {rejected} rows rejected, error {error:.2f} m")
    print(estimates.stats)


ks.precompile()  # or the simulated sensors would start long before the filter
asyncio.run(main())
