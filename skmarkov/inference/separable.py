"""Finite differences of a sum whose terms each depend on few coordinates.

Coordinates that share no term get one colour and are nudged together, so the cost follows the size of the largest
term, not the dimension.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from skmarkov._typing import Array

Terms = Callable[[Array], Array]  # points (m, d) -> (m, G)

_BATCH = 256
_STEP = 0.05  # in standard deviations along each axis


class Stencil:
    """Nudges for the sum of `terms`, whose pattern of dependence is probed near `point` (d,).

    Attributes
    ----------
    pattern : ndarray of bool, of shape (d, G)
    colour : ndarray of shape (d,)
    widths : ndarray of shape (d,)
        The standard deviation along each axis, if the sum is a log density.
    """

    def __init__(self, terms: Terms, point: Array, rng: np.random.Generator) -> None:
        generic = point + 0.01 * rng.standard_normal(len(point))
        base = terms(generic[None])
        axes = np.array_split(np.arange(len(point)), -(-len(point) // _BATCH))
        moved = (terms(generic + 0.3 * (chunk[:, None] == np.arange(len(point)))) for chunk in axes)
        self.pattern = np.vstack([abs(values - base) > 1e-10 * (1 + abs(base)) for values in moved])
        self.colour, taken = np.empty(len(point), np.intp), np.zeros((len(point), base.size), bool)
        for i, touched in enumerate(self.pattern):
            self.colour[i] = taken[: self.colour[:i].max(initial=0) + 2, touched].any(1).argmin()
            taken[self.colour[i], touched] = True
        self.widths = np.full(len(point), 0.1)

    @property
    def nudges(self) -> Array:
        """One offset (c, d) for each colour."""
        return (np.arange(self.colour.max() + 1)[:, None] == self.colour) * _STEP * self.widths

    def per_axis(self, differences: Array) -> csr_array:
        """Turn the changes (c, G) of the terms under each nudge into their derivatives (d, G)."""
        axis, term = np.nonzero(self.pattern[:, : differences.shape[1]])
        slopes = differences[self.colour[axis], term] / (_STEP * self.widths[axis])
        return csr_array((slopes, (axis, term)), (len(self.colour), differences.shape[1]))

    def _sides(self, terms: Terms, point: Array, offsets: Array) -> tuple[Array, Array]:
        """Return the odd and even parts (k, G) of the terms' change over offsets (k, d)."""
        values = terms(point + np.vstack([offsets, -offsets, np.zeros_like(point)]))
        ahead, behind = np.split(values[:-1] - values[-1], 2)
        return (ahead - behind) / 2, ahead + behind

    def gradient(self, terms: Terms, point: Array) -> Array:
        """Return the gradient (d,) of the sum."""
        return self.per_axis(self._sides(terms, point, self.nudges)[0]).sum(1)

    def measure_widths(self, terms: Terms, point: Array) -> None:
        """Set `widths` from the curvature along each axis."""
        for _ in range(8):
            bends = self.per_axis(self._sides(terms, point, self.nudges)[1]).sum(1) * self.widths / _STEP
            change = np.clip(abs(bends) + self.widths**2 / 4, 1e-4, 1e4) ** -0.5
            self.widths = self.widths * change
            if np.all(abs(np.log(change)) < 2):
                break

    def curvature(self, terms: Terms, point: Array) -> Array:
        """Return the negative Hessian (d, d) of the sum, in units of `widths`.

        Pairs of colours are nudged one way only, which halves the cost and errs by a small part of the skewness.
        """
        nudges, is_joint = self.nudges, self.pattern.sum(0) > 1
        odd, single = self._sides(terms, point, nudges)
        rises, base = (odd + single / 2)[:, is_joint], terms(point[None])[:, is_joint]
        bends = np.zeros((len(nudges), len(nudges), is_joint.sum()))
        pairs = np.transpose(np.triu_indices(len(nudges), 1))
        for begin in range(0, len(pairs), _BATCH):
            i, j = pairs[begin : begin + _BATCH].T
            both = terms(point + nudges[i] + nudges[j])[:, is_joint] - base
            bends[i, j] = bends[j, i] = both - rises[i] - rises[j]
        hessian = np.diag((single[self.colour] * self.pattern).sum(1))
        for term, touched in enumerate(self.pattern.T[is_joint]):
            hessian[np.ix_(touched, touched)] += bends[..., term][np.ix_(self.colour[touched], self.colour[touched])]
        return -hessian / _STEP**2
