"""The default prior of a hidden model's probabilities, which learns how sparse they are."""

from functools import cached_property
from typing import Any

import numpy as np

from skmarkov._typing import Array
from skmarkov.parameters.base import Parameter
from skmarkov.parameters.conjugate import DirichletMixture, RowPrior, StayOrMove
from skmarkov.parameters.matrices import RootSimplex


class LearnedSimplex(RootSimplex):
    """Rows of probabilities with a Dirichlet prior whose concentration is unknown, and shared by all entries.

    The concentration is equally likely to be 1, 1/2, 1/4 and so on, until a whole row's falls to about 1/2. It is
    summed out, so it is no parameter, and no bound has to pay for it.

    Parameters
    ----------
    allowed, dims
        See :class:`Simplex`.
    stays : ndarray of bool, of the shape of `allowed`, optional
        Marks the entry of each row that repeats the state. Its prior is uniform however many the outcomes are, and
        the rest share what it leaves.
    """

    def __init__(self, allowed: Array, dims: tuple[str, ...] = (), stays: Array | None = None) -> None:
        super().__init__(allowed, dims=dims)
        self.stays = stays

    def _pin(self, fixed: Array) -> None:
        super()._pin(fixed)
        vars(self).pop("_row_prior", None)

    @cached_property
    def _row_prior(self) -> RowPrior:
        if self.stays is None:
            return DirichletMixture(self.free, _halvings(self.free)[:, None, None])
        stays = self.stays.reshape(self.free.shape)
        return StayOrMove(self.free, stays, _halvings(self.free & ~stays))

    def row_prior(self) -> RowPrior:
        return self._row_prior

    def _log_prior(self, log_shares: Array) -> Array:
        terms = np.zeros(log_shares.shape[::-2])
        terms[:, 0] = self._row_prior.log_density(log_shares.transpose(2, 0, 1))  # it ties all rows into one term
        return terms

    def draw(self, n_draws: int, rng: np.random.Generator) -> Array:
        return self._coordinates(self._row_prior.draw(np.zeros((n_draws, *self.free.shape)), rng))

    def with_prior(self, prior: Any) -> Parameter:
        return RootSimplex(np.isnan(self.fixed), dims=self.dims).with_prior(prior)


def default_simplex(allowed: Array, dims: tuple[str, ...], stays: Array | None = None) -> RootSimplex:
    """Return rows of probabilities under the default prior. With two outcomes, the uniform one weighs little enough."""
    return LearnedSimplex(allowed, dims, stays) if allowed.shape[-1] > 2 else RootSimplex(allowed, dims=dims)


def _halvings(free: Array) -> Array:
    n_outcomes = max(free.sum(1).max(), 1)
    return 0.5 ** np.arange(2 + int(np.log2(n_outcomes)))
