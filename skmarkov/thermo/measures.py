"""Shift-invariant Markov measures, and the Gibbs measures among them."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy import optimize
from scipy.special import logsumexp

from skmarkov._checks import check_count, check_numbers
from skmarkov._recursions import walk
from skmarkov._sequences.labelled import square
from skmarkov._typing import Array, Seed
from skmarkov.chains._elimination import totals
from skmarkov.chains._moves import Moves
from skmarkov.chains._validation import check_counts
from skmarkov.thermo import _graphs, _ground, _perron, _sensitive
from skmarkov.thermo.potentials import Potential
from skmarkov.thermo.shifts import Shift
from skmarkov.thermo.transfer import check_potentials, exact_log_chain, stationary_laws

_MAX_LAG = 10**6
_STEEPEST = 18.0  # the asinh of the greatest tilt, at which rounding costs a rate 1e-8
_TIE = 1e-12


class MarkovMeasure:
    """The law of a stationary Markov chain whose paths lie in a shift.

    Parameters
    ----------
    shift : Shift
    transition : array-like of shape (n_edges,)
        For each row of ``shift.words(order + 1)``, the probability of its last symbol given the others. The chain
        must have one stationary law.
    order : int, optional
        At least ``shift.memory``, which is the default.

    Attributes
    ----------
    log_transition : ndarray of shape (n_edges,)
    log_stationary : ndarray of shape (n_states,)
        On the edges and states of ``shift.graph(order)``.

    Examples
    --------
    >>> measure = MarkovMeasure(Shift("ab", ["bb"]), [0.5, 0.5, 1.0])
    >>> round(measure.probability("aba"), 6)
    0.333333
    """

    def __init__(self, shift: Shift, transition: ArrayLike, order: int | None = None):
        self.shift, self.order = shift, shift.memory if order is None else order
        transition = np.asarray(transition, dtype=float)
        if transition.shape != (n_edges := shift.n_words(self.order + 1),):
            raise ValueError(
                f"transition needs one probability for each of the {n_edges} rows of shift.words({self.order + 1}); "
                f"got shape {transition.shape}. For a matrix, use MarkovMeasure.from_matrix."
            )
        stationary = stationary_laws(shift.graph(self.order), transition[None])[0]
        with np.errstate(divide="ignore"):
            self.log_transition, self.log_stationary = np.log(transition), np.log(stationary)

    @staticmethod
    def from_matrix(transition: Any, symbols: Iterable[Any] | None = None) -> "MarkovMeasure":
        """The measure of a transition matrix (n_symbols, n_symbols), on the shift that forbids its zeros.

        A labelled matrix names its own `symbols`.
        """
        matrix, labels = square(transition, "transition", fill=0)
        transition = np.asarray(matrix, dtype=float)
        shift = Shift.from_adjacency(transition != 0, labels or symbols)
        return MarkovMeasure(shift, transition[tuple(shift.words(2).T)])

    @property
    def transition(self) -> Array:
        """The probability of each edge of ``shift.graph(order)``, given its source."""
        return np.exp(self.log_transition)

    @property
    def entropy(self) -> float:
        """The Kolmogorov-Sinai entropy, in nats a symbol."""
        return 0.0 - self._mean(self.log_transition, self.order + 1)

    def probability(self, word: Iterable[Any]) -> float:
        """The measure of the cylinder of a word, in labels."""
        return float(np.exp(self.log_probability(word)))

    def log_probability(self, word: Iterable[Any]) -> float:
        """The log measure of the cylinder of a word, in labels, of any length; -inf if it is not allowed."""
        codes = self.shift.encode(word)
        if len(codes) <= self.order:
            return float(_lookup(self._log_law(len(codes)), self.shift.index(codes)))
        start = _lookup(self.log_stationary, self.shift.index(codes[: self.order]))
        return float(start + self._log_steps(sliding_window_view(codes, self.order + 1)).sum())

    def word_law(self, length: int) -> Array:
        """The measure of the cylinder of each row of ``shift.words(length)``."""
        return np.exp(self._log_law(length))

    def integrate(self, potential: Potential) -> float:
        """The mean of a potential on the same shift."""
        self._check_shift(potential)
        return self._mean(potential.values, potential.depth)

    def covariance(self, observable: Potential, lags: ArrayLike = 0, other: Potential | None = None) -> Array:
        """The covariance of `observable` with `other`, by default itself, each of `lags` symbols later.

        At lag 0 that is the variance. The result has the shape of `lags`.
        """
        other = observable if other is None else other
        lags = check_counts(lags, "lags")
        check_numbers(int(lags.max(initial=0)), "Use shorter `lags`.", _MAX_LAG)
        length = max(self.order, observable.depth, other.depth)
        moves = self._chain_on_words(length)
        step = moves.sparse(moves.weights)
        weights = self.word_law(length) * self._centred(observable, length)
        later = self._centred(other, length)
        values = []
        for _ in range(lags.max(initial=0) + 1):
            values.append(weights @ later)
            later = step @ later
        return np.array(values)[lags]

    def correlation(self, observable: Potential, lags: ArrayLike) -> Array:
        """The correlation of `observable` with itself each of `lags` symbols later; NaN if it is constant."""
        with np.errstate(invalid="ignore"):
            return self.covariance(observable, lags) / self.covariance(observable)

    def asymptotic_variance(self, observable: Potential) -> float:
        """The limit of the variance of the sum of `observable` over n symbols, divided by n.

        It is the variance in the central limit theorem, and the second derivative of the pressure along `observable`.
        """
        length = max(self.order, observable.depth)
        law = self.word_law(length)
        centred = self._centred(observable, length)
        moves = self._chain_on_words(length)
        is_home = np.arange(len(law)) == law.argmax()
        is_lost = ~moves.leading_to(is_home, is_home)
        if law[is_lost].any():
            raise ValueError("The measure has parts that never reach each other, or only at a rate below 1e-308.")
        stopped = is_home | is_lost
        signed_parts = np.maximum(np.c_[centred, -centred], 0) * ~stopped[:, None]
        until_home = totals(moves, signed_parts, stopped) @ [1, -1]
        return max(0.0, float(law @ (centred * (2 * until_home - centred))))

    def large_deviation_rate(self, observable: Potential, means: ArrayLike) -> Array:
        """The rate I(a) at each of `means`: the mean of `observable` over n symbols is near a with chance exp(-n I(a)).

        It is 0 at the true mean, and infinite at a mean that no path can keep up. The measure must be ergodic.
        """
        self._check_shift(observable)
        length = max(self.order, observable.depth - 1)
        moves = self._chain_on_words(length)
        is_used = self._log_law(length + 1) > -np.inf
        states, source = np.unique(moves.sources[is_used], return_inverse=True)
        target = np.searchsorted(states, moves.ends[is_used])
        log_steps = self._log_steps(self.shift.words(length + 1))[is_used]
        values = observable.on_words(length + 1)[is_used]
        least, most = (sign * _ground.best_cycle(source, target, sign * values)[0] for sign in (-1, 1))
        scale = np.ptp(values) or 1.0

        def rate(mean: float) -> float:
            if not least - _TIE * scale <= mean <= most + _TIE * scale:
                return np.nan if np.isnan(mean) else np.inf
            excess = (values - np.clip(mean, least, most)) / scale
            best = optimize.minimize_scalar(
                lambda tilt: _perron.pressure(source, target, log_steps + np.sinh(tilt) * excess),
                bounds=(-_STEEPEST, _STEEPEST),
                options={"xatol": 1e-9},
            )
            return max(0.0, -best.fun)

        return np.vectorize(rate, otypes=[float])(means)[()]

    def divergence_rate(self, other: "MarkovMeasure") -> float:
        """The Kullback-Leibler divergence of this measure from `other`, in nats a symbol.

        The two may differ in order and in shift, but not in symbols. The rate is infinite if this measure gives
        weight to a word that `other` does not.
        """
        if self.shift.symbols.tolist() != other.shift.symbols.tolist():
            raise ValueError(f"The measures must have the same symbols; got {self.shift} and {other.shift}.")
        length = max(self.order, other.order) + 1
        words = self.shift.words(length)
        log_law = self._log_law(length)
        words, law = words[log_law > -np.inf], np.exp(log_law[log_law > -np.inf])
        theirs = other._log_steps(words)
        starts = _lookup(other.log_stationary, other.shift.index(words[:, : other.order]))
        if np.isneginf(theirs + starts).any():
            return np.inf
        return max(0.0, float(law @ (self._log_steps(words) - theirs)))

    def sample(self, n_samples: int, random_state: Seed = None) -> Array:
        """Draw `n_samples` consecutive symbols, as labels, from a stationary start."""
        check_numbers(3 * check_count(n_samples, "n_samples"), "Lower `n_samples`.")
        rng, graph = np.random.default_rng(random_state), self.shift.graph(self.order)
        first = rng.choice(len(graph.words), p=np.exp(self.log_stationary))
        edges = walk(graph.source, graph.target, self.transition, first, rng.random(n_samples))
        return self.shift.symbols[graph.symbol[edges]]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of order {self.order} on {self.shift}>"

    def _check_shift(self, potential: Potential) -> None:
        if potential.shift != self.shift:
            raise ValueError(f"The potential is on {potential.shift}, but the measure on {self.shift}.")

    def _centred(self, observable: Potential, length: int) -> Array:
        mean = self.integrate(observable)
        return observable.on_words(length) - mean

    def _chain_on_words(self, length: int) -> Moves:
        graph = self.shift.graph(length)
        return _sensitive.moves_of(graph.source, graph.target, np.exp(self._log_steps(self.shift.words(length + 1))))

    def _log_steps(self, words: Array) -> Array:
        """The log probability of each word's last symbol, given the others."""
        return _lookup(self.log_transition, self.shift.index(words[:, -self.order - 1 :]))

    def _log_law(self, length: int) -> Array:
        words = self.shift.words(length)
        if length < self.order:
            prefix = self.shift.index(self.shift.words(self.order)[:, :length])
            return np.logaddexp.reduceat(self.log_stationary, _graphs.row_starts(prefix)[:-1])
        start = self.log_stationary[self.shift.index(words[:, : self.order])]
        return start + sum(self._log_steps(words[:, : end + 1]) for end in range(self.order, length))

    def _mean(self, values: Array, length: int) -> float:
        law = self.word_law(length)
        return float(law[law > 0] @ values[law > 0])


class GibbsMeasure(MarkovMeasure):
    """The Gibbs measure of a potential on an irreducible shift: the one that maximises entropy plus mean potential.

    Parameters
    ----------
    potential : Potential

    Raises
    ------
    ValueError
        If it mixes so slowly that its probabilities cannot be found to six digits.

    Attributes
    ----------
    pressure : float
        That maximum, in nats; within ``potential.error`` of the pressure before any cut.
    log_eigenfunction : ndarray of shape (n_states,)
        The log of the transfer matrix's right Perron vector, which has mean 1 under the measure.

    Examples
    --------
    >>> parry = GibbsMeasure.maximal_entropy(Shift.golden_mean())
    >>> parry.word_law(1).round(4), round(parry.entropy, 6)
    (array([0.7236, 0.2764]), 0.481212)
    """

    def __init__(self, potential: Potential):
        self.potential, self.shift, self.order = potential, potential.shift, potential.order
        graph = self.shift.graph(self.order)
        values = check_potentials(graph, potential.on_words(self.order + 1)[None])[0]
        solution = exact_log_chain(graph.source, graph.target, values)
        self.pressure, log_right, self.log_transition, self.log_stationary = solution
        self.log_eigenfunction = log_right - logsumexp(log_right + self.log_stationary)

    @classmethod
    def maximal_entropy(cls, shift: Shift) -> Self:
        """Parry's measure, whose entropy is the shift's."""
        return cls(Potential(shift, np.zeros(shift.n_words(1))))

    @staticmethod
    def zero_temperature(potential: Potential) -> MarkovMeasure:
        """The limit of the Gibbs measures of ``b * potential`` as b grows.

        It lies on the sequences of greatest mean potential, and has the most entropy that they allow. If they fall
        into several parts that tie, it is a mixture of them.
        """
        graph = potential.shift.graph(potential.order)
        values = check_potentials(graph, potential.on_words(potential.order + 1)[None])[0]
        limit = MarkovMeasure.__new__(MarkovMeasure)  # the constructor knows no mixtures
        limit.shift = potential.shift
        limit.order = potential.order
        limit.log_transition, limit.log_stationary = _ground.cold_limit(graph, values)
        return limit

    @property
    def gibbs_constant(self) -> float:
        """The least K with ``1/K <= measure(x[:n]) / exp(S_n f(x) - n * pressure) <= K`` for all x and n >= 1.

        ``S_n f`` sums `potential` over the first n shifts of x. K is infinite if it is too large for a float.
        """
        with np.errstate(over="ignore"):
            return float(np.exp(max(self._greatest_log_ratio(1), self._greatest_log_ratio(-1))))

    def _greatest_log_ratio(self, sign: int) -> float:
        """The supremum of `sign` times the log of the ratio in `gibbs_constant`."""
        graph = self.shift.graph(self.order)
        starts = _graphs.row_starts(graph.source)[:-1]
        step = sign * (self.pressure - self.potential.on_words(self.order + 1))
        ahead, candidates = np.zeros(len(starts)), []
        for length in range(1, self.order + 1):
            ahead = np.maximum.reduceat(step + ahead[graph.target], starts)
            cylinder = self._log_law(length)[self.shift.index(graph.words[:, :length])]
            candidates.append(np.max(sign * cylinder + ahead))
        log_left = self.log_stationary - self.log_eigenfunction
        return max(*candidates, np.max(sign * log_left) + np.max(sign * self.log_eigenfunction + ahead))


def _lookup(log_values: Array, rows: Array) -> Array:
    return np.where(rows >= 0, log_values[rows], -np.inf)
