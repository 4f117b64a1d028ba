"""What every family of chains offers: exact comparisons between the path laws of two of its members."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from skmarkov._checks import check_count, check_number
from skmarkov._typing import Array
from skmarkov.chains._validation import check_steps, is_stationary

FOREVER = 2**60  # over so many steps, what the start adds to a divergence is lost in rounding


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

    @classmethod
    def from_contraction(cls, function: Callable[[ArrayLike], Array], gap: Array, offset: Array) -> "Drift":
        """Return the condition that follows from ``E V(X_1) <= (1 - gap) * V(x) + offset`` at every state."""
        return cls(function, gap / 2, offset, 2 * offset / gap)


class Chain(ABC):
    r"""A batch of Markov chains of one family, whose path laws can be compared exactly.

    In ``p.kl(q, n_steps)`` and its siblings, :math:`P` and :math:`Q` are the laws of :math:`X_0, \dots, X_n` under
    ``p`` and ``q``, and :math:`r_n = \log(dP / dQ)`. The batch axes of ``p``, ``q`` and ``start`` broadcast together.
    With ``start="stationary"`` each chain starts from its own stationary law, and :math:`X_0` counts as evidence.
    Any other ``start`` is common to both. Results are in nats.
    """

    _generality = 0  # of several chains, the one with the most can express the others

    def kl(self, other: Self, n_steps: int, *, start: Any = "stationary") -> Array:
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
        (mine, theirs), law = self._prepare([other], start)
        return np.maximum(mine._kl(theirs, check_steps(n_steps), law), 0)

    def log_ratio_variance(
        self, other: Self, n_steps: int, *, start: Any = "stationary", baseline: Self | None = None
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
        (mine, theirs, base), law = self._prepare([other, self if baseline is None else baseline], start)
        return np.maximum(mine._variance(theirs, base, check_steps(n_steps), law), 0)

    def renyi(self, other: Self, n_steps: int, *, order: float = 0.5, start: Any = "stationary") -> Array:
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
        (mine, theirs), law = self._prepare([other], start)
        return _from_affinity(mine._log_affinity(theirs, check_steps(n_steps), _check_order(order), law), order)

    def kl_rate(self, other: Self, *, start: Any = "stationary") -> Array:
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
        (mine, theirs), law = self._prepare([other], start)
        return np.maximum(mine._kl_rate(theirs, law), 0)

    def renyi_rate(self, other: Self, *, order: float = 0.5, start: Any = "stationary") -> Array:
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
        (mine, theirs), law = self._prepare([other], start)
        return _from_affinity(mine._log_affinity_rate(theirs, _check_order(order), law), order)

    def absolute_moments(
        self, other: Self, power: float, n_steps: int | None = None, *, start: Any = "stationary"
    ) -> tuple[Array, Array]:
        """Return the means of ``abs(log ratio) ** power`` that a variance bound from mixing coefficients needs.

        Parameters
        ----------
        other, start
            As in :meth:`kl`.
        power : float
            A positive exponent. For an autoregression it is at least 2, and quadrature gives about 3 digits.
        n_steps : int, optional
            The number of transitions, each of which gets its own moment. Needed unless the start is stationary.

        Returns
        -------
        step : ndarray of shape (..., n_steps), or (...) without `n_steps`
            The moment of a transition.
        first : ndarray of shape (...)
            That of the first state; 0 unless the start is stationary.
        """
        check_number(power, "power", 0)
        (mine, theirs), law = self._prepare([other], start)
        if n_steps is None and law is not None:
            raise ValueError("The moments change with time unless the start is stationary, so give n_steps.")
        times = np.asarray(FOREVER) if n_steps is None else np.arange(check_count(n_steps, "n_steps"))
        n_distinct = mine._n_opening_steps() if law is None else len(times)
        steps, first = mine._absolute_moments(theirs, power, n_distinct, law)
        return steps[..., np.minimum(times, n_distinct - 1)][()], (first + np.zeros(steps.shape[:-1]))[()]

    @abstractmethod
    def geometric_rate(self) -> Array:
        """Return the factor (...) a step by which the start is forgotten."""

    @abstractmethod
    def drift(self) -> Drift:
        """Return a drift condition."""

    def _prepare(self, others: list[Any], start: Any) -> tuple[list[Any], Any]:
        """Return this chain and the others in one form, and the start as that form reads it: None if stationary."""
        host = max([self, *others], key=lambda chain: getattr(chain, "_generality", -1))
        chains = [host._embed(chain) for chain in [self, *others]]
        return chains, host._start(start)

    def _embed(self, chain: "Chain") -> "Chain":
        """Return another chain in the form of this one."""
        if type(chain) is not type(self):
            raise TypeError(f"other must be a {type(self).__name__} too; got a {type(chain).__name__}.")
        return chain

    def _start(self, start: Any) -> Any:
        if is_stationary(start):
            return None
        if isinstance(start, str):
            raise ValueError(f'start must be "stationary" or numeric; got {start!r}.')
        return self._read_start(start)

    def _n_opening_steps(self) -> int:
        """Return the step from which, after a stationary start, all are alike."""
        return 1

    def _log_affinity_rate(self, other: Self, order: float, start: Array | None) -> Array:
        # Gelfand's formula for the spectral radius; unlike an eigensolver, it is accurate for stiff chains.
        return self._log_affinity(other, FOREVER, order, start) / FOREVER

    @abstractmethod
    def _absolute_moments(self, other: Self, power: float, n_steps: int, start: Any) -> tuple[Array, Array]:
        """Return the moments of the first steps (..., n_steps), and of the first state."""

    @abstractmethod
    def _read_start(self, start: Any) -> Any:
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
