"""Losses under which the columns are independent, with laws from one family."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from skmarkov._typing import Array, Draws
from skmarkov.forecast import Split, Splitter
from skmarkov.losses.base import Evaluator, Loss, Setting, along, check_support, draws_last, weighted_sums
from skmarkov.parameters import Magnitude, Units

DIMS = "symbol", "column"
_FEWEST_ROWS = 3  # a symbol with fewer makes them up from all the data, so that no estimate collapses


class Precision(Magnitude):
    """The reciprocal of a :class:`Magnitude`, whose floor keeps a law from closing in on tied values."""

    def _value(self, u: Array) -> Array:
        return 1 / super()._value(-u)

    def _coordinate(self, values: Array) -> Array:
        return -super()._coordinate(1 / values)


def precision_parameter(units: Units, n_symbols: int, median: float) -> Precision:
    """Return, for each symbol and column, about the reciprocal of a variance in these `units`."""
    price = units.spread_price + units.resolution_price
    return Precision((n_symbols, len(units.spread)), 1 / median, units.resolution**2, DIMS, price)


def per_column(setting: Setting) -> tuple[int, int]:
    """Return the shape of a parameter with an entry for each symbol and column."""
    return len(setting.symbols), len(setting.names)


def weighted_means(weights: Array, values: Array) -> Array:
    """Return the means (m, K, D) of values (T, D) under weights (T, K, m); NaN has no weight."""
    count, total = weighted_sums(weights, values)
    overall = total.sum(1, keepdims=True) / np.maximum(count.sum(1, keepdims=True), 1e-300)
    lacking = np.maximum(_FEWEST_ROWS - count, 0)
    return (total + lacking * overall) / (count + lacking)


class FamilyLoss(Loss):
    """The negative log probability or density of independent columns, with parameters (n_symbols, n_columns).

    A subclass describes the law of one value. Its methods take the parameters as keywords, and broadcast.
    """

    names_: tuple[str, ...]  # of the parameters
    needs = ""  # what the values must be
    remedy = ""  # what to do if they are not

    @abstractmethod
    def supports(self, values: Array) -> Array:
        """Tell which values can occur."""

    @abstractmethod
    def law(self, *args: Any, **params: Any) -> tuple[Any, dict[str, Array]]:
        """Return a family of ``scipy.stats``, and its arguments."""

    @abstractmethod
    def loss_of(self, values: Array, *args: Any, **params: Any) -> Array:
        """Return the loss of each value."""

    def split_of(self, values: Array, **params: Array) -> Split:
        """Return where each value falls in its law."""
        family, arguments = self.law(**params)
        return Split.of(family, values, **arguments)

    def draw(self, rng: np.random.Generator, **params: Array) -> Array:
        """Draw a value from each law."""
        family, arguments = self.law(**params)
        shape = np.broadcast_shapes(*map(np.shape, arguments.values()))
        return family.rvs(**arguments, size=shape, random_state=rng)

    def mean_of(self, **params: Array) -> Array:
        """Return the mean of each law."""
        family, arguments = self.law(**params)
        return family.mean(**arguments)

    def prepare(self, setting: Setting) -> dict[str, Any]:
        check_support(self, setting.values, self.supports, setting.names)  # before a prior is scaled from them
        return super().prepare(setting)

    def check(self, values: Array) -> None:
        check_support(self, values, self.supports, self.coords_["column"])

    def _own(self, params: Draws) -> Draws:
        """Return this loss's parameters for each window: (m, W, D)."""
        return {name: self._per_window(params[name]) for name in self.names_}

    def _by_column(self, params: Draws) -> list[Draws]:
        """Return the parameters (W, m) of each column."""
        own = {name: draws_last(values) for name, values in self._own(params).items()}
        return [{name: values[:, d] for name, values in own.items()} for d in range(len(self.coords_["column"]))]

    def evaluator(self, params: Draws) -> Evaluator:
        columns = self._by_column(params)

        def of_column(values: Array, own: Draws) -> Array:
            distinct, which = np.unique(values, return_inverse=True)
            losses = self.loss_of(distinct[:, None, None], **own)
            losses[np.isnan(distinct)] = 0
            return losses[which]

        return lambda rows: np.asarray(sum(map(of_column, rows[:, 0].T, columns)))

    def splitter(self, params: Draws) -> Splitter:
        columns = self._by_column(params)

        def split(rows: Array) -> Iterator[Split]:
            for values, own in zip(rows[:, 0].T, columns, strict=True):
                yield self.split_of(values[:, None, None], **own)

        return split

    def simulate(self, params: Draws, windows: Array, past: Array, rng: np.random.Generator | None) -> Array:
        own = {name: along(values, windows) for name, values in self._own(params).items()}
        return self.mean_of(**own) if rng is None else self.draw(rng, **own)


class ExponentialFamilyLoss(FamilyLoss):
    """A sum of statistics of the value, each times a coefficient, so that a block is one product of matrices."""

    @abstractmethod
    def _statistics(self, values: Array) -> list[Array]: ...

    @abstractmethod
    def _coefficients(self, *args: Any, **params: Any) -> list[Array]:
        """Return the coefficient of each statistic, and last the constant."""

    def loss_of(self, values: Array, **params: Array) -> Array:
        *coefficients, constant = self._coefficients(**params)
        return constant + sum(map(np.multiply, self._statistics(values), coefficients))

    def _features(self, rows: Array) -> Array:
        """Return the statistics and a 1 for each column (T, F), with 0 for those of a missing value."""
        values = rows[:, 0]
        features = np.hstack([*self._statistics(values), 0 * values + 1])
        features[np.isnan(features)] = 0
        return features

    def _matrix(self, params: Draws) -> Array:
        """Return the coefficients (F, W, m) of the features."""
        own = {name: values.T for name, values in self._own(params).items()}
        return np.vstack(np.broadcast_arrays(*self._coefficients(**own)))

    def evaluator(self, params: Draws) -> Evaluator:
        matrix = self._matrix(params)
        flat = matrix.reshape(len(matrix), -1)
        return lambda rows: (self._features(rows) @ flat).reshape(len(rows), *matrix.shape[1:])

    def weighted_total(self, rows: Array, weights: Array) -> Callable[[Draws], Array]:
        totals = self._features(rows).T @ weights
        return lambda params: np.einsum("fw,fwm->mw", totals, self._matrix(params))

    def _means(self, rows: Array, weights: Array) -> list[Array]:
        """Return the mean (m, K, D) of each statistic."""
        return [weighted_means(weights, statistic) for statistic in self._statistics(rows[:, 0])]
