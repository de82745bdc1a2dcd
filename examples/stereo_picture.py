"""The picture of stereo.py's rendered drive: its path beside PoseLib's, and a frame's verdicts."""

import cv2
import numpy as np
from matplotlib.figure import Figure
from stereo_chain import chained
from stereo_render import AXES

THRESHOLDS = 0.25, 0.5, 1, 2, 4  # pixels, of which PoseLib gets its best


def draw(folder, frames, track, truth):
    def error(path):
        return np.sqrt(np.mean(np.sum((path - truth) ** 2, axis=1)))

    figure = Figure(figsize=(9, 2.7), layout="constrained")
    plan, photo = figure.subplots(1, 2, width_ratios=[2, 3])
    peer = min((chained(frames, threshold) @ AXES.T for threshold in THRESHOLDS), key=error)
    plan.plot(*truth[:, :2].T, color="0.8", lw=5, label="truth")
    for name, path in {"KalmanSAC": track.x[:, :3], "PoseLib, chained": peer}.items():
        print(f"{name}: RMSE {error(path):.2f} m")
        plan.plot(*path[:, :2].T, label=name)
    plan.set(xlabel="x (m)", ylabel="y (m)")
    plan.set_aspect("equal", "datalim")
    plan.legend(frameon=False)

    # A new feature has no distance, since there is nothing to compare it with.
    rejected = ~track.inliers & ~np.isnan(track.distances)
    k = np.bincount(track.steps, rejected).argmax()
    image = cv2.imread(str(sorted((folder / "image_0").iterdir())[k]))
    photo.imshow(image)
    for name, rows, style in ("accepted", track.inliers, "co"), ("rejected", rejected, "rx"):
        u, v, _ = frames[k].z[rows[track.steps == k]].T
        photo.plot(u, v, style, ms=4, label=f"{len(u)} {name}", scalex=False, scaley=False)
    photo.set(
        xticks=[], yticks=[], title=f"The left image at {frames[k].t:.1f} s, as a van crosses"
    )
    photo.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2, frameon=False)
    figure.savefig("stereo.png", dpi=80)
    print("wrote stereo.png")
