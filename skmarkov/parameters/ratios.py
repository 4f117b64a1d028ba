"""A change of chart for rows of probabilities."""

import numpy as np

from skmarkov._typing import Array
from skmarkov.parameters.matrices import Simplex


class Ratios(Simplex):
    """The rows of `rows`, with their prior and their fixed entries, charted by log ratios."""

    def __init__(self, rows: Simplex) -> None:
        super().__init__(rows.fixed != 0, rows.concentration, rows.dims)
        self.rows = rows
        self._pin(rows.fixed)

    def _log_prior(self, log_shares: Array) -> Array:
        return self.rows._log_prior(log_shares)

    def mean_given(self, counts: Array) -> Array:
        return self.rows.mean_given(counts)

    def draw(self, n_draws: int, rng: np.random.Generator) -> Array:
        return self.unconstrain(self.rows.constrain(self.rows.draw(n_draws, rng)))
