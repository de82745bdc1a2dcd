"""What `fit` needs from a model, built in or a user's own."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.typing import NDArray

from kalmansac._arrays import Floats
from kalmansac.ransac.search import Outcome, Problem


class Task(NamedTuple):
    """A model bound to finite data."""

    problem: Problem
    sample_size: int
    blank: NDArray[Any]  # room for the most solutions of one sample
    search: Callable[..., Outcome]  # the loop, compiled if the problem is
    solve: Callable[..., int]  # the problem's method, likewise
    reach: float | None  # a random row lies within r of a model with probability r / reach
    export: Callable[[Any], Any]  # the search's model as the user's `params`


class BuiltIn(ABC):
    """A model whose whole search is compiled."""

    @abstractmethod
    def arrange(self, *data: Floats) -> tuple[Floats, ...]:
        """The data in the shapes that the model works with, or a clear error."""

    @abstractmethod
    def bind(self, *data: Floats) -> Task: ...

    @abstractmethod
    def residuals(self, params: Any, *data: Any) -> Floats:
        """Each row's distance from the model."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"
