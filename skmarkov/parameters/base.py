"""What every parameter offers to inference."""

import math
from abc import ABC, abstractmethod
from copy import copy
from typing import Any

import numpy as np

from skmarkov._checks import check_numbers
from skmarkov._typing import Array, Draws
from skmarkov.parameters.links import Pivot

MAX_PARAMETER_ENTRIES = 20_000_000  # of one parameter


class Parameter(ABC):
    """An array of unknowns with a prior, charted by unconstrained coordinates in which the prior is about 1 wide.

    Parameters
    ----------
    shape : tuple of int
    dims : tuple of str, default=()
        A name for each axis, such as ``("symbol", "column")``, by which summaries find its labels.
    price : float, default=0
        Nats that a bound must pay because this prior was scaled from the data.

    Attributes
    ----------
    fixed : ndarray of shape `shape`
        The known entries; NaN marks the free ones.
    """

    pivot: Pivot | None = None  # set on the level of a regression

    def __init__(self, shape: tuple[int, ...], dims: tuple[str, ...] = (), price: float = 0.0) -> None:
        check_numbers(math.prod(shape), "Use fewer columns, lags or labels.", MAX_PARAMETER_ENTRIES)
        self.shape = shape
        self.dims = dims
        self.price = price
        self.fixed = np.full(shape, np.nan)

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of coordinates."""

    @abstractmethod
    def constrain(self, points: Array) -> Array:
        """Map coordinates (m, size) to values ``(m, *shape)``."""

    @abstractmethod
    def unconstrain(self, values: Array) -> Array:
        """Map values ``(m, *shape)`` to coordinates (m, size), moving any outside the support to just inside it."""

    @abstractmethod
    def log_density(self, points: Array) -> Array:
        """Return the log prior density of coordinates (m, size), split into independent terms (m, n_terms)."""

    @abstractmethod
    def draw(self, n_draws: int, rng: np.random.Generator) -> Array:
        """Draw coordinates (n_draws, size) from the prior."""

    @abstractmethod
    def with_prior(self, prior: Any) -> "Parameter":
        """Return this parameter under the user's prior."""

    def offset(self, draws: Draws) -> Array | float:
        """Return what the other parameters in `draws` add to this one's values: a shear, which keeps volume."""
        return 0.0

    def with_fixed(self, fixed: Array) -> "Parameter":
        """Return this parameter with the entries of `fixed` that are not NaN held at their values."""
        pinned = copy(self)
        pinned.fixed = fixed
        if not np.isnan(fixed).any():
            pinned.price = 0.0
        return pinned

    def given(self, prior: Any = None, fixed: Any = None) -> "Parameter":
        """Return this parameter under the user's `prior` and `fixed` entries, where they are not None."""
        parameter = self if prior is None else self.with_prior(prior)
        if prior is not None and parameter.pivot is not None:  # the user's prior is on the level as it is reported
            parameter.pivot = None
        return parameter if fixed is None else parameter.with_fixed(self.shaped(fixed))

    def shaped(self, values: Any) -> Array:
        """Return the user's `values` as floats of shape `shape`. Axes of length 1 may be left out."""
        array = np.array(values, dtype=float)
        if array.ndim and np.squeeze(array).shape == tuple(length for length in self.shape if length != 1):
            return array.reshape(self.shape)
        try:
            return np.broadcast_to(array, self.shape).copy()
        except ValueError:
            axes = f" ({', '.join(self.dims)})" if self.dims else ""
            raise ValueError(
                f"its shape is {self.shape}{axes}, but the values given have shape {array.shape}"
            ) from None
