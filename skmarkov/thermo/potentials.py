"""Potentials on a shift, and their pressure."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from skmarkov._checks import check_count
from skmarkov._typing import Array
from skmarkov.thermo import _ground, _perron
from skmarkov.thermo.shifts import Shift
from skmarkov.thermo.transfer import check_potentials, exact_log_chain


class Potential:
    """A function of the first `depth` symbols of a sequence.

    Potentials on one shift add, subtract, and scale by numbers; their `error` follows.

    Parameters
    ----------
    shift : Shift
    values : array-like of shape (n_words,), or callable
        The value on each row of ``shift.words(depth)``, or a function from that array of codes to the values.
    depth : int, default=1
        The number of symbols read.
    error : float, default=0
        A bound on the distance, in the supremum norm, to a potential that this one stands for. It also bounds the
        difference of their pressures.

    Examples
    --------
    >>> ones = Potential(Shift.golden_mean(), [0, 1])
    >>> round((np.log(2) * ones).pressure(), 6)  # the weights [[1, 1], [2, 0]] have the root 2
    0.693147
    """

    def __init__(
        self, shift: Shift, values: ArrayLike | Callable[[Array], ArrayLike], depth: int = 1, *, error: float = 0.0
    ):
        self.shift, self.depth, self.error = shift, check_count(depth, "depth"), float(error)
        self.values = np.array(values(shift.words(depth)) if callable(values) else values, dtype=float)
        if self.values.shape != (n_words := shift.n_words(depth),):
            raise ValueError(
                f"A potential of depth {depth} needs one value for each of the {n_words} rows of "
                f"shift.words({depth}); got shape {self.values.shape}."
            )
        if not (np.abs(self.values) <= 1e12).all():  # beyond this, the rounding of one value swamps the others
            raise ValueError("A potential must be finite, and at most 1e12 in size. To rule out a word, forbid it.")
        if not self.error >= 0:
            raise ValueError(f"error must be at least 0; got {error}.")

    @classmethod
    def from_holder(
        cls, shift: Shift, function: Callable[[Array], ArrayLike], *, constant: float, rate: float, tolerance: float
    ) -> Self:
        """Cut a Hölder potential at the least depth whose `error` is within `tolerance`.

        Parameters
        ----------
        shift : Shift
        function : callable
            Maps codes of shape (n_words, depth), for any depth, to the potential at some sequence that begins with
            each word, or to any other value within ``constant * rate**depth`` of it on all those sequences.
        constant, rate : float
            Where two sequences share their first k >= 1 symbols, the potential differs by at most
            ``constant * rate**k``. The error is only as true as this.
        tolerance : float
            The greatest error allowed.
        """
        depth = depth_for(constant, rate, tolerance)
        return cls(shift, function, depth, error=constant * rate**depth)

    def __call__(self, words: ArrayLike) -> Array:
        """The value on words given as codes of shape (..., length), with length at least `depth`."""
        words = np.asarray(words)
        if words.ndim == 0 or words.shape[-1] < self.depth:
            raise ValueError(f"The potential reads {self.depth} symbols; got words of shape {words.shape}.")
        rows = self.shift.index(words[..., : self.depth])
        if (rows < 0).any():
            raise ValueError("The potential is defined only on the words that its shift allows.")
        return self.values[rows]

    @property
    def order(self) -> int:
        """The order of the Markov chain that is this potential's Gibbs measure."""
        return max(self.depth - 1, self.shift.memory)

    def pressure(self) -> float:
        """The topological pressure, in nats. The shift need not be irreducible."""
        graph = self.shift.graph(self.order)
        return _perron.pressure(graph.source, graph.target, self.on_words(self.order + 1))

    def pressure_gradient(self) -> Array:
        """The derivative of the pressure by each of `values`, which is the Gibbs measure of that word."""
        graph = self.shift.graph(self.order)
        values = check_potentials(graph, self.on_words(self.order + 1)[None])[0]
        _, _, log_probability, log_stationary = exact_log_chain(graph.source, graph.target, values)
        return np.bincount(self._rows(self.order + 1), np.exp(log_stationary[graph.source] + log_probability))

    def maximizing_cycle(self) -> tuple[Array, float]:
        """One period, in labels, of a sequence along which the potential has the greatest mean; and that mean.

        No invariant measure has a greater one. It is the limit of ``(b * self).pressure() / b`` as b grows.
        """
        graph = self.shift.graph(self.order)
        mean, edges = _ground.best_cycle(graph.source, graph.target, self.on_words(self.order + 1))
        return self.shift.symbols[graph.symbol[edges]], mean

    def on_words(self, length: int) -> Array:
        """The value on each row of ``shift.words(length)``, for `length` at least `depth`."""
        return self.values[self._rows(length)]

    def __add__(self, other: "Potential | float") -> "Potential":
        if isinstance(other, Real):
            return Potential(self.shift, self.values + other, self.depth, error=self.error)
        if not isinstance(other, Potential):
            return NotImplemented
        if other.shift != self.shift:
            raise ValueError(f"Potentials must share a shift; got {self.shift} and {other.shift}.")
        depth = max(self.depth, other.depth)
        values = self.on_words(depth) + other.on_words(depth)
        return Potential(self.shift, values, depth, error=self.error + other.error)

    def __mul__(self, factor: float) -> "Potential":
        if not isinstance(factor, Real):
            return NotImplemented
        return Potential(self.shift, factor * self.values, self.depth, error=abs(factor) * self.error)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Potential":
        return self * -1

    def __sub__(self, other: "Potential | float") -> "Potential":
        return self + -other

    def __rsub__(self, other: float) -> "Potential":
        return -self + other

    def __truediv__(self, divisor: float) -> "Potential":
        return self * (1 / divisor)

    def __repr__(self) -> str:
        return f"<Potential of depth {self.depth} on {self.shift}, error {self.error:.2g}>"

    def _rows(self, length: int) -> Array:
        if length < self.depth:
            raise ValueError(f"The potential reads {self.depth} symbols; got words of {length}.")
        return self.shift.index(self.shift.words(length)[:, : self.depth])


def depth_for(constant: float, rate: float, tolerance: float) -> int:
    """The least k >= 1 with ``constant * rate**k <= tolerance``."""
    if not (0 < constant < math.inf and 0 < rate < 1 and 0 < tolerance < math.inf):
        raise ValueError(f"Need constant > 0, 0 < rate < 1 and tolerance > 0; got {constant}, {rate} and {tolerance}.")
    depth = max(1, math.floor(math.log(tolerance / constant, rate)))
    return depth if constant * rate**depth <= tolerance else depth + 1
