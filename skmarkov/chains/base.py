"""What every family of chains offers: exact comparisons between the path laws of two of its members."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from skmarkov._typing import Array
from skmarkov.chains._validation import check_steps

_FOREVER = 2**60  # over so many steps, what the start adds to a divergence is lost in rounding


class Drift(NamedTuple):
    r"""A drift condition: :math:`E[V(X_1) \mid X_0 = x] - V(x) \le -\beta V(x) + b \, 1\{V(x) \le c\}`.

    Attributes
    ----------
    function : callable
        :math:`V \ge 1`. Its argument broadcasts against the batch of chains.
    decay : ndarray of shape (...)
        :math:`\beta > 0`.
    offset : ndarray of shape (...)
        :math:`b`.
    level : ndarray of shape (...)
        :math:`c`; the states with :math:`V \le c` are a petite set.
    """

    function: Callable[[ArrayLike], Array]
    decay: Array
    offset: Array
    level: Array


class Chain(ABC):
    r"""A batch of Markov chains of one family, whose path laws can be compared exactly.

    In ``p.kl(q, n_steps)`` and its siblings, :math:`P` and :math:`Q` are the laws of :math:`X_0, \dots, X_n` under
    ``p`` and ``q``, and :math:`r_n = \log(dP / dQ)`. The batch axes of ``p``, ``q`` and ``start`` broadcast together.
    With ``start="stationary"`` each chain starts from its own stationary law, and :math:`X_0` counts as evidence.
    Any other ``start`` is common to both. Results are in nats.
    """

    def kl(self, other: Self, n_steps: int, *, start: ArrayLike = "stationary") -> Array:
        r"""Return :math:`\mathrm{KL}(P \| Q) = E_P \, r_n`, the mean of the log-likelihood ratio.

        Parameters
        ----------
        other : Chain
            Chains of the same family.
        n_steps : int
            The number of transitions.
        start : "stationary" or array-like, default="stationary"
            Where the paths begin.

        Returns
        -------
        ndarray of shape (...)
            Infinite if this chain can take a path that the other cannot.
        """
        return np.maximum(self._kl(other, check_steps(n_steps), self._check(other, start)), 0)

    def log_ratio_variance(
        self, other: Self, n_steps: int, *, start: ArrayLike = "stationary", baseline: Self | None = None
    ) -> Array:
        r"""Return :math:`\mathrm{Var}_P \, r_n`, the variance of the log-likelihood ratio.

        Parameters
        ----------
        other, n_steps, start
            As in :meth:`kl`.
        baseline : Chain, optional
            Takes this chain's place in the ratio, while this chain still generates the path. That compares two
            members of a model that does not hold the truth.

        Returns
        -------
        ndarray of shape (...)
            Infinite if this chain can take a path that `other` or `baseline` cannot.
        """
        baseline = self if baseline is None else baseline
        self._check(baseline, start)
        return np.maximum(self._variance(other, baseline, check_steps(n_steps), self._check(other, start)), 0)

    def renyi(self, other: Self, n_steps: int, *, order: float = 0.5, start: ArrayLike = "stationary") -> Array:
        r"""Return the Rényi divergence :math:`D_a(P \| Q) = \log \int p^a q^{1 - a} / (a - 1)`.

        Parameters
        ----------
        other, n_steps, start
            As in :meth:`kl`.
        order : float, default=0.5
            The order :math:`a`, in (0, 1).

        Returns
        -------
        ndarray of shape (...)
            Infinite if no path is possible under both chains. The absolute rounding error is about
            ``1e-16 * n_steps / (1 - order)``.
        """
        n_steps, order = check_steps(n_steps), _check_order(order)
        return _from_affinity(self._log_affinity(other, n_steps, order, self._check(other, start)), order)

    def kl_rate(self, other: Self, *, start: ArrayLike = "stationary") -> Array:
        """Return the limit of ``kl(other, n) / n``.

        Parameters
        ----------
        other, start
            As in :meth:`kl`. The start matters only if some states cannot be reached from others.

        Returns
        -------
        ndarray of shape (...)
            Nats a step.
        """
        return np.maximum(self._kl_rate(other, self._check(other, start)), 0)

    def renyi_rate(self, other: Self, *, order: float = 0.5, start: ArrayLike = "stationary") -> Array:
        """Return the limit of ``renyi(other, n) / n``.

        Parameters
        ----------
        other, order, start
            As in :meth:`renyi`. The start matters only if some states cannot be reached from others.

        Returns
        -------
        ndarray of shape (...)
            Nats a step.
        """
        return _from_affinity(self._log_affinity_rate(other, _check_order(order), self._check(other, start)), order)

    def _check(self, other: Self, start: ArrayLike) -> Array | None:
        """Check that the chains are comparable; return the start as the family reads it, or None if stationary."""
        if type(other) is not type(self):
            raise TypeError(f"other must be a {type(self).__name__} too; got a {type(other).__name__}.")
        if not isinstance(start, str):
            return self._read_start(start)
        if start != "stationary":
            raise ValueError(f'start must be "stationary" or numeric; got {start!r}.')
        return None

    def _log_affinity_rate(self, other: Self, order: float, start: Array | None) -> Array:
        # Gelfand's formula for the spectral radius; unlike an eigensolver, it is accurate for stiff chains.
        return self._log_affinity(other, _FOREVER, order, start) / _FOREVER

    @abstractmethod
    def _read_start(self, start: ArrayLike) -> Array:
        """Validate a start that is not the stationary law."""

    @abstractmethod
    def _log_affinity(self, other: Self, n_steps: int, order: float, start: Array | None) -> Array:
        """Return the logarithm of the integral of p**order * q**(1 - order) over paths."""

    @abstractmethod
    def _kl(self, other: Self, n_steps: int, start: Array | None) -> Array:
        """Return the mean of the log-likelihood ratio."""

    @abstractmethod
    def _kl_rate(self, other: Self, start: Array | None) -> Array:
        """Return the long-run mean of the log-likelihood ratio of one step."""

    @abstractmethod
    def _variance(self, other: Self, baseline: Self, n_steps: int, start: Array | None) -> Array:
        """Return the variance, under this chain, of the log-likelihood ratio of `baseline` to `other`."""


def _check_order(order: float) -> float:
    if not 0 < order < 1:
        raise ValueError(f"order must lie strictly between 0 and 1 (the limit at 1 is the KL divergence); got {order}.")
    return float(order)


def _from_affinity(log_affinity: Array, order: float) -> Array:
    return np.abs(np.minimum(log_affinity, 0)) / (1 - order)
