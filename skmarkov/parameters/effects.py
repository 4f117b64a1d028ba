"""The effects of covariates on log odds or log rates."""

from typing import Any

import numpy as np

from skmarkov._typing import Array
from skmarkov.parameters.base import Parameter
from skmarkov.parameters.entrywise import Real

_WIDTH = 1.5  # of the prior on what one spread of a covariate adds to a logarithm
_STEEPEST = 100.0  # effects on a logarithm are held within this, so that nothing allowed rounds to impossible


class Effects(Real):
    """For each entry that covariates act on, the effect of a unit of each; exactly 0 for the other entries.

    The Student-t prior follows the covariates' units, and keeps the posterior proper where one separates the data.

    Parameters
    ----------
    acts : ndarray of bool
    spread : ndarray of shape (n_covariates,)
    dims
        See :class:`Parameter`; the last is the covariates'.
    """

    def __init__(self, acts: Array, spread: Array, dims: tuple[str, ...]) -> None:
        super().__init__((*acts.shape, len(spread)), 0.0, _WIDTH / spread, dims)
        self.fixed[~acts] = 0

    def given(self, prior: Any = None, fixed: Any = None) -> Parameter:
        is_idle = self.fixed == 0
        values = self.fixed if fixed is None else self.shaped(fixed)
        if np.ndim(fixed) == len(self.shape) and np.any(np.nan_to_num(values[is_idle])):
            raise ValueError("it gives an effect to a move that is impossible, or that the others are measured against")
        return super().given(prior, np.where(is_idle, 0.0, values))


def bounded_exp(logs: Array) -> Array:
    """Turn total effects on logarithms into factors, in place."""
    return np.exp(np.clip(logs, -_STEEPEST, _STEEPEST, out=logs), out=logs)
