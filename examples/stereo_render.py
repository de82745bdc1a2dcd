"""Stereo images of a drive through a walled yard, in which a van pulls across the camera's path."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

WIDTH, HEIGHT, BASELINE = 480, 200, 0.3
K = np.array([[300, 0, WIDTH / 2], [0, 300, HEIGHT / 2], [0, 0, 1]])
TIMES, SPEED, TURN = np.arange(45) / 10, 2.0, 0.15  # s, m/s and rad/s
TEXELS = 40  # in a metre
AXES = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])  # right, down and forward, as columns

# A surface is a corner, its two sides, and its brightness. The camera starts at the origin.
YARD = [
    ([-5, -10, -1.5], [25, 0, 0], [0, 22, 0], 0.6),
    ([20, -10, -1.5], [0, 22, 0], [0, 0, 7], 0.8),
    ([-5, -10, -1.5], [25, 0, 0], [0, 0, 7], 0.7),
    ([-5, 12, -1.5], [25, 0, 0], [0, 0, 7], 0.7),
]


def van(t):
    return [12, 12 - 4 * t, -1.4], [0, 7, 0], [0, 0, 3.5], 1.3


def texture(rng, size=512):
    """Blotches of several sizes."""
    layers = (cv2.resize(rng.normal(size=(n, n)), (size, size)) for n in (16, 48, 128))
    return (128 + 35 * sum(layers)).astype(np.float32)


def photograph(place, axes, surfaces, paint):
    """Each pixel shows the nearest surface that its ray meets."""
    image, nearest = np.full((HEIGHT, WIDTH), 230, np.float32), np.zeros((HEIGHT, WIDTH))
    v, u = (pixels.astype(np.float32) for pixels in np.ogrid[:HEIGHT, :WIDTH])
    for corner, along, across, brightness in surfaces:
        # This homography takes a pixel to (a, b, 1) / depth, at corner + a along + b across.
        H = np.linalg.inv(K @ axes.T @ np.column_stack([along, across, corner - place]))
        a, b, near = (h[0] * u + h[1] * v + h[2] for h in H.astype(np.float32))
        shown = (near > nearest) & (a >= 0) & (a <= near) & (b >= 0) & (b <= near)
        to_paint = np.diag([*TEXELS * np.linalg.norm([along, across], axis=1), 1]) @ H
        flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
        painted = cv2.warpPerspective(
            paint, to_paint, (WIDTH, HEIGHT), None, flags, cv2.BORDER_WRAP
        )
        image[shown], nearest[shown] = brightness * painted[shown], near[shown]
    return image


def render(folder):
    """Write the images, times.txt and calib.txt. Return the left camera's true positions."""
    rng, headings = np.random.default_rng(0), TURN * TIMES
    places = SPEED / TURN * np.c_[np.sin(headings), 1 - np.cos(headings), 0 * headings]
    paint, lines = texture(rng), []
    for side, offset in enumerate([0, BASELINE]):
        (images := folder / f"image_{side}").mkdir()
        lines.append(
            f"P{side}: " + " ".join(map(str, (K @ np.c_[np.eye(3), [-offset, 0, 0]]).flat))
        )
        for k, t in enumerate(TIMES):
            axes = Rotation.from_euler("z", headings[k]).as_matrix() @ AXES
            image = photograph(places[k] + offset * axes[:, 0], axes, [*YARD, van(t)], paint)
            grainy = rng.normal(image, 2).clip(0, 255).astype(np.uint8)
            cv2.imwrite(str(images / f"{k:06}.pgm"), grainy)
    (folder / "calib.txt").write_text("\n".join(lines))
    np.savetxt(folder / "times.txt", TIMES)
    return places
