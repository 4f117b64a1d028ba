"""The default prior of a hidden model's probabilities, which learns how sparse and how sticky they are."""

from functools import cached_property
from typing import Any

import numpy as np

from skmarkov._typing import Array
from skmarkov.parameters.base import Parameter
from skmarkov.parameters.conjugate import DirichletMixture, RowPrior, StayOrMove
from skmarkov.parameters.matrices import RootSimplex

_STICKINESS = 4.0 ** np.arange(5)
_SPARSEST_MOVES = 1 / 32  # low enough that a symbol which the data do not need is left empty


class LearnedSimplex(RootSimplex):
    """Rows of probabilities with a Dirichlet prior whose concentration is unknown, and shared by all entries.

    The concentration is equally likely to be 1, 1/2, 1/4 and so on, until a whole row's falls to about 1/2. It is
    summed out, so it is no parameter, and no bound has to pay for it.

    Parameters
    ----------
    allowed, dims
        See :class:`Simplex`.
    stays : ndarray of bool, of the shape of `allowed`, optional
        Marks the entry of each row that repeats the state. Its prior is Beta(k, 1) however many the outcomes are,
        where all rows share a k of 1, 4, 16, 64 or 256. The rest share what it leaves, with a concentration that goes
        down to 1/32 at least.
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
        n_choices = np.sum((self.free & stays).any(1) & (self.free & ~stays).any(1))
        stickiness = _STICKINESS if n_choices > 1 else np.ones(1)  # a lone row has no other to learn from
        return StayOrMove(self.free, stays, stickiness, _halvings(self.free & ~stays, _SPARSEST_MOVES))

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
    """Return rows of probabilities under the default prior. A law of two outcomes has nothing to learn."""
    is_coin = stays is None and allowed.shape[-1] <= 2
    return RootSimplex(allowed, dims=dims) if is_coin else LearnedSimplex(allowed, dims, stays)


def _halvings(free: Array, least: float = 1.0) -> Array:
    """Return 1, 1/2, 1/4, ... down to `least`, and on until a whole row of them sums to less than 1."""
    n_outcomes = max(free.sum(1).max(), 1)
    return 0.5 ** np.arange(1 + max(1 + int(np.log2(n_outcomes)), -np.log2(least)))
