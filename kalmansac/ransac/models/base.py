"""What a compiled model tells of itself."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from kalmansac._arena import Arena
from kalmansac._arrays import Floats, floats
from kalmansac.ransac.models import compiled
from kalmansac.ransac.models.frames import Frame

__all__ = ["BuiltIn", "Frame", "Matching"]

_NO_ARENA = Arena(np.zeros(0), np.zeros(1, np.int64))


class BuiltIn(ABC):
    """A model whose whole search is compiled. It is fitted to the data centred and scaled."""

    #: The name of each array of data, and the lengths that its rows may have.
    arrays: ClassVar[tuple[tuple[str, Sequence[int]], ...]]
    shared_unit: ClassVar[bool] = False  #: whether all arrays must be scaled alike
    raw_last: ClassVar[bool] = False  #: whether the last is neither centred nor scaled
    leverage: ClassVar[bool] = False  #: whether a few rows with remote inputs can carry a fit
    exact: ClassVar[bool] = False  #: whether a refit is in closed form, and not a step

    @abstractmethod
    def problem(self, columns: Floats, arena: Arena) -> Any:
        """For the search. `columns` is all the arrays side by side, transposed."""

    @abstractmethod
    def sizes(self, widths: tuple[int, ...]) -> tuple[int, int, int]:
        """The rows in a sample, the length of the search's model, and the most solutions."""

    @abstractmethod
    def reach(self, frame: Frame, columns: Floats) -> float:
        """Within the frame, as in `scale.Chance`."""

    @abstractmethod
    def export(self, model: Floats, frame: Frame) -> Floats:
        """The search's model as the user's `params`."""

    def residual_dims(self, widths: tuple[int, ...]) -> int:
        return 1

    def vector(self, params: Floats) -> Floats:
        """`params` as the search's model, for data that is neither centred nor scaled."""
        return params.ravel()

    def residuals(self, params: ArrayLike, *data: ArrayLike) -> Floats:
        """Each row's distance from the model."""
        table, widths = self.arrange(data)
        params, length = floats("params", params), self.sizes(widths)[1]
        if len(self.vector(params)) < length:
            raise ValueError(f"params has shape {params.shape}, too few for {self} on this data")
        return self.distances(params, table)

    def distances(self, params: Floats, table: Floats) -> Floats:
        errors = np.empty(len(table))
        problem = self.problem(table.T.copy(), _NO_ARENA)
        compiled.measure(problem, self.vector(params), 0, errors)
        return np.sqrt(errors, out=errors)

    def arrange(self, data: Sequence[ArrayLike]) -> tuple[Floats, tuple[int, ...]]:
        """The arrays side by side, and the width of each; or a clear error."""
        if len(data) != len(self.arrays):
            names = " and ".join(name for name, _ in self.arrays)
            raise TypeError(f"{self} takes {names}, got {len(data)} arrays")
        parts = []
        given: Any
        for given, (name, widths) in zip(data, self.arrays, strict=True):
            array = given if _is_ready(given) else floats(name, given)
            if array.ndim == 1 and (1 in widths or not array.size):
                array = array.reshape(-1, widths[0])
            elif array.ndim == 3 and array.shape[1] == 1:  # as OpenCV keeps points
                array = array[:, 0]
            if array.ndim != 2 or array.shape[1] not in widths:
                expected = widths[0] if len(widths) == 1 else f"{widths[0]} to {widths[-1]}"
                raise ValueError(f"{name} has shape {array.shape}, expected (rows, {expected})")
            parts.append(array)
        if len(parts[0]) != len(parts[-1]):
            raise ValueError(f"the arrays have {len(parts[0])} and {len(parts[-1])} rows")
        table = np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]
        return table, tuple([part.shape[1] for part in parts])

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class Matching(BuiltIn):
    """A model that predicts a point of the second array from one of the first."""

    def residual_dims(self, widths: tuple[int, ...]) -> int:
        return widths[1]

    def reach(self, frame: Frame, columns: Floats) -> float:
        spread = frame.spread[len(columns) - len(columns) // 2 :]
        return 1.4 * float(np.maximum(spread, spread.max() / 10).prod()) ** (1 / len(spread))


def _is_ready(array: Any) -> bool:
    """Such an array needs no copy, as it is only read."""
    return type(array) is np.ndarray and array.dtype == np.float64 and array.flags.carray
