"""One of the equivalent labellings of the symbols, to which draws are moved and the posterior is cut."""

import numpy as np
from scipy.special import gammaln

from skmarkov._draws import n_draws
from skmarkov._hidden.symmetry import Symmetry
from skmarkov._typing import Array, Draws
from skmarkov.inference.modes import LogDensity

_IDLE_ROWS = 3  # a symbol that usually has fewer rows is spare


class Labelling:
    """The draws whose symbols lie nearest those of some draws `nearby`, in which they had `use` (m, K) rows.

    Spare symbols have nothing to tell them apart, so they keep all their orders.

    Attributes
    ----------
    log_count : float
        The log of the number of such labellings.
    """

    def __init__(self, symmetry: Symmetry, nearby: Draws, use: Array | None = None) -> None:
        self.symmetry = symmetry
        self.identity = symmetry.identity
        self.nearest = symmetry.aligner(nearby) if symmetry.log_count else None
        is_idle = np.zeros(len(self.identity), bool) if use is None else np.median(use, axis=0) < _IDLE_ROWS
        self.spare = max((members[is_idle[members]] for members in symmetry.classes), key=len)
        self.log_count = symmetry.log_count - float(gammaln(len(self.spare) + 1))

    def orders(self, draws: Draws, rng: np.random.Generator) -> Array:
        """Return the relabelling (m, K) that moves each draw here."""
        if self.nearest is None:
            return np.tile(self.identity, (n_draws(draws), 1))
        orders = self.nearest(draws)
        orders[:, self.spare] = rng.permuted(orders[:, self.spare], axis=1)
        return orders

    def relabel(self, draws: Draws, orders: Array) -> Draws:
        """Apply each draw's own relabelling (m, K)."""
        return draws if np.all(orders == self.identity) else self.symmetry.relabel(draws, orders)

    def restricted(self, log_density: LogDensity) -> LogDensity:
        """Return the density of coordinates, cut down to this labelling."""
        if self.nearest is None:
            return log_density

        def cut(points: Array) -> Array:
            with np.errstate(all="ignore"):
                is_inside = self.holds(self.symmetry.model.space.constrain(points))
            values = np.full(len(points), -np.inf)
            if is_inside.any():
                values[is_inside] = log_density(points[is_inside])
            return values

        return cut

    def holds(self, draws: Draws) -> Array:
        """Tell which draws (m,) are here already."""
        if self.nearest is None:
            return np.ones(n_draws(draws), bool)
        with np.errstate(all="ignore"):
            return np.delete(self.nearest(draws) == self.identity, self.spare, axis=1).all(1)
