"""The rates of a chain in continuous time."""

from typing import Any

import numpy as np

from skmarkov._typing import Array
from skmarkov.parameters.base import Parameter


class Generator(Parameter):
    """A square matrix of rates, with minus their sum on the diagonal. A prior applies to each rate.

    Parameters
    ----------
    allowed : ndarray of bool, of shape (..., n_states, n_states)
        False marks a move whose rate is exactly 0. The diagonal is ignored.
    rates : Parameter of that shape
        Independent positive entries, of which the allowed moves use theirs.
    """

    def __init__(self, allowed: Array, rates: Parameter) -> None:
        super().__init__(rates.shape, rates.dims, rates.price)
        self.allowed = allowed & ~np.eye(allowed.shape[-1], dtype=bool)
        self.rates = rates.with_fixed(np.where(self.allowed, rates.fixed, 1.0))
        self.fixed = self._completed(self.rates.fixed)

    def _completed(self, rates: Array) -> Array:
        matrices = np.where(self.allowed, rates, 0.0)
        np.einsum("...ii->...i", matrices)[:] = 0 - matrices.sum(-1)
        return matrices

    @property
    def size(self) -> int:
        return self.rates.size

    def constrain(self, points: Array) -> Array:
        return self._completed(self.rates.constrain(points))

    def unconstrain(self, values: Array) -> Array:
        return self.rates.unconstrain(np.where(self.allowed, values, 1.0))

    def log_density(self, points: Array) -> Array:
        return self.rates.log_density(points)

    def draw(self, n_draws: int, rng: np.random.Generator) -> Array:
        return self.rates.draw(n_draws, rng)

    def with_prior(self, prior: Any) -> Parameter:
        return Generator(self.allowed, self.rates.with_prior(prior))

    def with_fixed(self, fixed: Array) -> Parameter:
        moves = np.where(np.eye(fixed.shape[-1], dtype=bool), 0.0, fixed)
        if np.any(moves < 0) or np.any(moves[~self.allowed] > 0):
            raise ValueError("a rate off the diagonal must be 0 or more, and 0 if its move is forbidden")
        allowed = self.allowed & (moves != 0)
        return Generator(allowed, self.rates.with_fixed(np.where(allowed, moves, 1.0)))
