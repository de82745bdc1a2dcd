"""A whole run of many targets, as arrays."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kalmansac import plot
from kalmansac._arrays import Floats, Ints
from kalmansac.filter.many import hindsight
from kalmansac.filter.many.frame import Frame, class_names
from kalmansac.filter.many.scans import in_given_order
from kalmansac.filter.many.state import State
from kalmansac.motion import Motion

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Run(NamedTuple):
    motion: Motion
    frames: Sequence[Frame]
    links: Sequence[hindsight.Link]  # one for each sensor of each frame
    last: State


@dataclass(frozen=True, eq=False, repr=False)
class Tracks:
    """The tracks of a run, with an entry for each track at each time, in order of time and id."""

    states: tuple[str, ...]  #: their names
    t: Floats  #: (entries,), like `ids`, `existence` and `classes`
    ids: Ints
    x: Floats  #: (entries, states)
    P: Floats  #: (entries, states, states)
    existence: Floats
    classes: NDArray[Any]
    labels: Ints  #: for every row of every step, in order: the id of its track, or -1

    _run: Run

    @classmethod
    def gather(cls, run: Run) -> Tracks:
        frames, n = run.frames, len(run.motion.states)

        def joined(name: str, kind: type, *shape: int) -> Any:
            return np.concatenate(
                [np.zeros((0, *shape), kind), *(getattr(f, name) for f in frames)]
            )

        return cls(
            run.motion.states,
            np.repeat(np.array([f.t for f in frames]), np.array([len(f.x) for f in frames], int)),
            joined("ids", np.int64),
            joined("x", float, n),
            joined("P", float, n, n),
            joined("existence", float),
            joined("classes", object),
            joined("labels", np.int64),
            run,
        )

    def smooth(self) -> Tracks:
        """Whole tracks, from the first detection to the last, given all the readings.

        Gaps are filled, later rows correct earlier states and labels, and a track that was never
        sure is left out. Each one's `existence` is that at its last detection.
        """
        motion, frames, links, last = self._run
        if not links:
            return self
        t, ends, x, P, labels = hindsight.smooth(motion, links, last)
        scans, d = iter(labels), len(last.columns)
        ordered = [
            in_given_order(own, [*itertools.islice(scans, len({r.sensor.name for r in own}))], d)
            for own in (frame.readings for frame in frames)
        ]
        return replace(
            self,
            t=t,
            ids=ends["id"].copy(),
            x=x,
            P=P,
            existence=ends["existence"].copy(),
            classes=class_names(last.classes, ends["kind"]),
            labels=np.concatenate(ordered),
        )

    def __len__(self) -> int:
        return len(self.t)

    @property
    def std(self) -> Floats:
        """Each state's standard deviation, for each entry."""
        return np.sqrt(self.P.diagonal(axis1=1, axis2=2))

    def to_frame(self) -> pd.DataFrame:
        """A table of `time`, `id`, the states, their deviations, `existence`, and any `class`."""
        import pandas as pd

        clock = next((r.clock for f in self._run.frames for r in f.readings if r.clock), None)
        return pd.DataFrame(
            {
                "time": clock(self.t) if clock else self.t,
                "id": self.ids,
                **dict(zip(self.states, self.x.T, strict=True)),
                **{f"std_{name}": std for name, std in zip(self.states, self.std.T, strict=True)},
                "existence": self.existence,
                **({"class": self.classes.tolist()} if self._run.last.classes else {}),
            }
        )

    def plot(self, title: str = "") -> Figure:
        """A Matplotlib figure of the paths, each in its own colour, among the rows."""
        from matplotlib import pyplot  # so that a notebook shows it

        return self._draw(title, pyplot.figure)

    def _draw(self, title: str, make: Any = None, geographic: bool = False) -> Figure:
        columns = self._run.last.columns
        readings = [reading for frame in self._run.frames for reading in frame.readings]
        rows = [reading.z.reshape(-1, len(columns)) for reading in readings]
        if not rows:
            raise ValueError("there are no steps to plot")
        times = np.repeat([reading.t for reading in readings], [len(z) for z in rows])
        names = tuple(self.states[j] for j in columns)
        tracks = plot.Points(self.t, self.x[:, columns], self.ids)
        detections = plot.Points(times, np.concatenate(rows), self.labels)
        return plot.draw_many(tracks, detections, names, title, make, geographic)

    def __repr__(self) -> str:
        return f"Tracks({len(np.unique(self.ids))} tracks of {self.states}, {len(self)} entries)"
