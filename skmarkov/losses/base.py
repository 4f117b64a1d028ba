"""What every loss offers to the hidden recursion.

Shapes: T rows, D columns, K symbols, W windows of symbols, m draws. `rows` is (T, 1 + lags, D): each row's values and
then those of the rows before it. NaN is missing and costs nothing; labels are held as their codes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator

from skmarkov._compiled import compiled
from skmarkov._draws import take
from skmarkov._sequences import Sequences
from skmarkov._typing import Array, Draws
from skmarkov.forecast import Forecast, Splitter
from skmarkov.parameters import Parameter

Evaluator = Callable[[Array], Array]  # rows -> losses (T, W, m), C-contiguous


class Setting(NamedTuple):
    """The training data and the shift, as a loss sees them.

    Attributes
    ----------
    values : ndarray of shape (n_rows, n_columns)
    labels : list
        For each column, its labels, or None for numbers.
    names : list of str
        The name of each column.
    symbols : ndarray of shape (n_symbols,)
    windows : ndarray of shape (n_windows, length)
        The allowed words for which the loss is wanted, as codes with the current symbol last.
    """

    values: Array
    labels: list[Array | None]
    names: list[str]
    symbols: Array
    windows: Array


class Future(NamedTuple):
    """The hidden side of a forecast: m `draws` with `weights`, their `laws` (horizon, W, m) of the windows, and
    P simulated `paths` (horizon, P) of windows, of which path p follows draw ``lanes[p]``.
    """

    draws: Draws
    weights: Array
    laws: Array
    paths: Array
    lanes: Array


class Loss(BaseEstimator, ABC):
    """The cost of a row of data under each hidden symbol, or window of symbols.

    A subclass defines :meth:`parameters` and :meth:`evaluator`. :meth:`estimate` makes its fits faster and surer,
    and :meth:`simulate` lets it sample and forecast.

    Attributes
    ----------
    n_window : int
        How many symbols it reads, up to the current one.
    n_lags : int
        How many earlier rows it reads.
    windows_ : ndarray of shape (n_windows, length)
    coords_ : dict of str to sequence
        Labels for the axes of its parameters.
    """

    # What it is the negative log of: "mass", "density", or a phrase for a law of another kind; "none" if of no law.
    likelihood_kind: str | None = None
    is_quadratic = False  # whether it is a polynomial of degree 2 in the rows
    is_unit_range = False  # whether it lies in [0, 1]
    observes_symbols = False  # whether the data's labels are the symbols
    is_noiseless = False  # whether any other symbol than the one observed is impossible
    # For Regression: the parameter that covariates move, and its link ("identity", "log" or "logit"). A loss that names
    # them has `loss_of` and `split_of`, which broadcast one column's values against its parameters.
    regressed: tuple[str, str] | None = None

    @property
    def n_window(self) -> int:
        return 1

    @property
    def n_lags(self) -> int:
        return 0

    @property
    def inputs(self) -> list[Any]:
        """The columns of X that it reads but does not model. Once coded, they end each of its rows."""
        return []

    @property
    def n_inputs(self) -> int:
        return 0

    def coded_inputs(self, table: Sequences, columns: list[int]) -> Array:
        """Return its inputs (n_rows, n_inputs), with NaN in the rows where these columns have no value."""
        return np.empty((table.n_rows, 0))

    def given(self, covariates: Any, n_steps: int, past: Array | None) -> Self:
        """Return the loss that simulates `n_steps` under the user's inputs, after the rows `past` if there are any."""
        return self

    def encoding(self, table: Sequences, columns: list[int]) -> list[Array | None]:
        """Return, for each of these columns of the training data, its labels, or None to read it as numbers."""
        return [None] * len(columns)

    def closed_columns(self) -> list[int]:
        """Return the columns whose labels the user declared, so that any other label is an error."""
        return []

    def label_laws(self) -> dict[str, int]:
        """Return, by name, the column of each parameter (n_symbols, n_labels) that is the law of a column's labels.

        That column's loss must be the negative log of this law, which a fit can then draw from counts alone.
        """
        return {}

    def prepare(self, setting: Setting) -> dict[str, Parameter]:
        """Remember the setting, and return the parameters with their default priors."""
        self.windows_ = setting.windows
        self.coords_: dict[str, Any] = {"column": setting.names}
        return self.parameters(setting)

    @abstractmethod
    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        """Return the parameters with their default priors. One that is per symbol has ``"symbol"`` as first dim."""

    @abstractmethod
    def evaluator(self, params: Draws) -> Evaluator:
        """Return the function from rows (T, 1 + lags, D) to losses (T, W, m), or (T, W, 1) if it has no parameter."""

    def estimate(self, rows: Array, weights: Array, current: Draws | None) -> Draws:
        """Return parameters that fit the rows well under each of m weightings (T, K, m) of the symbols.

        They only start the search, so they may be rough or partial. `current` is the previous estimate, if any.
        """
        return {}

    def weighted_total(self, rows: Array, weights: Array) -> Callable[[Draws], Array]:
        """Return the function from parameters to each window's total loss (m, W) under weights (T, W) on the rows."""
        if self.is_quadratic:
            rows, weights = _matching_moments(rows, weights)
        elif rows[0].size == 1:
            values, which = np.unique(rows, return_inverse=True)
            rows, weights = values[:, None, None], np.transpose([np.bincount(which.ravel(), w) for w in weights.T])

        def total(params: Draws) -> Array:
            evaluate, step = self.evaluator(params), 1 + 1024 // weights.shape[1]
            blocks = (slice(t, t + step) for t in range(0, len(rows), step))
            return sum(np.einsum("twm,tw->mw", np.minimum(evaluate(rows[at]), 1e300), weights[at]) for at in blocks)  # type: ignore[return-value]

        return total

    def simulate(self, params: Draws, windows: Array, past: Array, rng: np.random.Generator | None) -> Array:
        """Return values (T, m, D) along the windows (T, m), after `past` (lags, D); their means if `rng` is None."""
        raise TypeError(f"{type(self).__name__} gives no way to simulate data, so it cannot sample or forecast.")

    def forecast(self, future: Future, past: Array, rng: np.random.Generator) -> Any:
        """Return the forecast of the data, given that of the hidden windows."""
        per_path = take(future.draws, future.lanes)
        if self.n_lags:
            mean = self.simulate(per_path, future.paths, past, None).mean(1)
        else:
            every_window = np.indices(future.laws.shape[1:])[0]
            levels = self.simulate(future.draws, every_window, past, None)
            mean = np.einsum("hwm,wmd->hd", future.laws * future.weights, levels)
        return Forecast(self.simulate(per_path, future.paths, past, rng).swapaxes(0, 1), mean)

    def splitter(self, params: Draws) -> Splitter:
        """Return the function from rows (T, 1 + lags, D) to each column's split (T, W, m), given the columns before."""
        raise TypeError(
            f"{type(self).__name__} gives no distribution function of the data, so it has no residuals. Use a loss "
            "that is a law, such as 'gaussian' or 'categorical', or define `splitter` in a subclass of Loss."
        )

    def check(self, values: Array) -> None:
        """Raise a ValueError if the values (n, D) are not of the kind that this loss reads."""

    def usable(self, rows: Array) -> Array:
        """Return the rows with NaN for the current values that lack their lags, and so stay out of a fit."""
        if not self.n_lags:
            return rows
        rows = rows.copy()
        rows[np.isnan(rows[:, 1 : 1 + self.n_lags]).any(axis=(1, 2)), 0] = np.nan
        return rows

    def calibrate(self, params: Draws, rows: Array, windows: Callable[[], Array]) -> None:
        """Learn what :meth:`simulate` needs beyond the parameters, from one draw and its path of windows (T,)."""

    def advice(self) -> str | None:
        """Return a warning if, once calibrated, the loss is far too steep for the default `beta`."""
        return None

    def _per_window(self, values: Array, is_per_symbol: bool = True) -> Array:
        """Spread values (m, K, ...), or shared ones (m, ...), over the windows: (m, W, ...)."""
        if is_per_symbol:
            return values[:, self.windows_[:, -1]]
        return np.broadcast_to(values[:, None], (len(values), len(self.windows_), *values.shape[1:]))


def check_support(loss: Any, values: Array, supports: Callable[[Array], Array], names: list[str]) -> None:
    """Refuse values (n, D) that cannot occur, saying what the loss `needs`, and its `remedy`."""
    is_wrong = ~(supports(values) | np.isnan(values))
    if is_wrong.any():
        row, column = np.unravel_index(is_wrong.argmax(), values.shape)
        raise ValueError(
            f"The {type(loss).__name__} loss needs {loss.needs}, but column {names[column]!r} holds "
            f"{values[row, column]:g}. {loss.remedy}"
        )


def draws_last(values: Array) -> Array:
    """Return a C-contiguous copy of `values` (m, ...) with the draws on the last axis."""
    return np.array(np.moveaxis(values, 0, -1), order="C")


def along(values: Array, windows: Array) -> Array:
    """Pick from values (m, W, ...) the window (T, m) of each step and draw: (T, m, ...)."""
    return values[np.arange(len(values)), windows]


def weighted_sums(weights: Array, values: Array) -> tuple[Array, Array]:
    """Return the weight and the weighted sum, each (m, K, D), of the values (T, D) that are not missing."""
    flat, is_seen = weights.reshape(len(weights), -1).T, ~np.isnan(values)
    if is_seen.all():
        sums = (flat @ np.ones((len(values), 1))).repeat(values.shape[1], 1), flat @ values
    else:
        sums = flat @ is_seen, flat @ np.where(is_seen, values, 0)
    count, total = (array.reshape(*weights.shape[1:], -1).swapaxes(0, 1) for array in sums)
    return count, total


def pooled_variance(scatter: Array, count: Array, is_shared: bool) -> Array:
    """Divide scatter (m, K, ...) by its count. A symbol with too few rows makes them up at the pooled variance."""
    pooled = scatter.sum(1) / (count.sum(1) + 1e-9)
    if is_shared:
        return pooled
    n_needed = 3 + (scatter.shape[-1] if scatter.ndim == 4 else 0)  # a matrix needs a row more for each column
    n_lacking = np.maximum(n_needed - count, 0)
    return (scatter + n_lacking * pooled[:, None]) / (count + n_lacking)


def weighted_moments(values: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Return the mass (W,), mean (W, P) and covariance (W, P, P) of values (T, P) under each of weights (T, W)."""
    mass = np.ones(len(weights)) @ weights
    means = values[:1].sum(0) + weights.T @ (values - values[:1]) / (mass[:, None] + 1e-300)
    return mass, means, weighted_scatter(values, weights, means) / (mass[:, None, None] + 1e-300)


def weighted_scatter(values: Array, weights: Array, centres: Array) -> Array:
    """Return the scatter (G, P, P) of values (T, P) around centres (G, P) under weights (T, G); NaN adds nothing."""
    values, room, scatter = np.array(values), np.empty(values.shape), np.empty((*centres.shape, centres.shape[1]))
    for g, weight in enumerate(weights.T.copy()):
        residuals = room[: _weigh_residuals(values, weight, centres[g].copy(), room)]
        scatter[g] = residuals.T @ residuals
    return scatter


@compiled
def _weigh_residuals(values: Array, weight: Array, centre: Array, residuals: Array) -> int:
    """Fill in the residuals times the roots of their weights, for the rows that matter; return their number."""
    count, least = 0, 1e-10 * min(weight.sum(), 1.0)
    for t in range(len(values)):
        if weight[t] > least:
            root = np.sqrt(weight[t])
            for d in range(len(centre)):
                residuals[count, d] = 0.0 if np.isnan(values[t, d]) else root * (values[t, d] - centre[d])
            count += 1
    return count


def matching_points(means: Array, covariances: Array) -> Array:
    """Return equally weighted points (..., 2 P, P) that have these means (..., P) and covariances (..., P, P)."""
    size = means.shape[-1]
    spreads = np.sqrt(abs(np.einsum("...ii->...i", covariances)))[..., None] + 1e-150
    arms = spreads
    if size > 1:
        sizes, axes = np.linalg.eigh(covariances / spreads / spreads.mT)
        arms = (spreads * axes * np.sqrt(size * np.maximum(sizes, 0))[..., None, :]).mT
    return means[..., None, :] + np.concatenate([arms, -arms], axis=-2)


def _matching_moments(rows: Array, weights: Array) -> tuple[Array, Array]:
    """Replace the complete rows by a few for each window that have the same weight, mean and covariance."""
    values = rows.reshape(len(rows), -1)
    is_complete, size = ~np.isnan(values).any(1), values.shape[1]
    if is_complete.sum() <= 2 * size * weights.shape[1]:
        return rows, weights
    mass, means, covariances = weighted_moments(values[is_complete], weights[is_complete])
    points = matching_points(means, covariances).reshape(-1, *rows.shape[1:])
    is_partial = ~is_complete & ~np.isnan(rows[:, 0]).all(1)
    return np.vstack([points, rows[is_partial]]), np.vstack(
        [np.diag(mass / (2 * size)).repeat(2 * size, 0), weights[is_partial]]
    )
