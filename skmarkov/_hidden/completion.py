"""The model once a hidden path completes the data: counts for the probabilities, and a sum of terms for the rest."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from skmarkov._core.model import JointModel
from skmarkov._core.observations import Observations
from skmarkov._core.seen_types import set_aside_types
from skmarkov._draws import n_draws, take
from skmarkov._recursions import tallies
from skmarkov._typing import Array, Draws
from skmarkov.inference.separable import Terms
from skmarkov.losses.base import matching_points
from skmarkov.parameters import ParameterSpace, Simplex

_BLOCK = 2**17
_PROBED_ROWS = 200
# A stationary start spoils the conjugacy of the transitions, but only a little if the sequences are few or long.
_FEW_SEQUENCES = 4
_LONG_SEQUENCE = 500


class Paths(NamedTuple):
    """The `states` (n, m) of a path for each of m draws, their use of edges (E, m) and of `first` states (S, m).

    `log_partition` (m,) is log Z at the draws.
    """

    states: Array
    flow: Array
    first: Array
    log_partition: Array


class WeightedRows(NamedTuple):
    """Rows (T, 1 + lags, D), each with a window (T, m) and a weight (T, m) in each of m paths."""

    rows: Array
    windows: Array
    weights: Array


class Completion:
    """Splits the parameters into the `conjugate` ones, which paths reduce to counts, and the `rest`."""

    def __init__(self, model: JointModel, data: Observations, rng: np.random.Generator) -> None:
        self.model = model
        self.data = data
        self.rng = rng
        self.centre = model.centre
        dynamics = model.dynamics
        # Sequences whose symbols are all seen need only a cluster, not a path.
        self._unseen, self._seen = set_aside_types(dynamics, data) if model.loss.is_noiseless else (data, None)
        self._counted = list(dynamics.counts(np.zeros((len(dynamics.edge), 1)), np.zeros((len(dynamics.states), 1))))
        is_cohort = data.restart.sum() > max(_FEW_SEQUENCES, len(data.rows) / _LONG_SEQUENCE)
        self._split([*model.loss.label_laws(), *([] if is_cohort and not dynamics.learns_start else self._counted)])
        if self._is_read_elsewhere():
            self._split([])

    def _split(self, names: list[str]) -> None:
        space = self.model.space
        self.conjugate = {name: own for name, own in space.items() if name in names and isinstance(own, Simplex)}
        self.priors = {name: own.row_prior() for name, own in self.conjugate.items() if own.size}
        self.rest = ParameterSpace({name: own for name, own in space.items() if name not in self.conjugate})
        columns = {name: at for name, at in self.model.loss.label_laws().items() if name in self.conjugate}
        rows = self.data.usable
        self.codes = {name: np.nan_to_num(rows[:, 0, at], nan=-1).astype(np.intp) for name, at in columns.items()}
        self.rows = rows.copy() if columns else rows  # with the counted columns missing, and so free of cost
        if columns:
            self.rows[:, :, list(columns.values())] = np.nan

    @property
    def n_hidden(self) -> int:
        """How many things a path must draw: the rows, but only one for a sequence that is counted."""
        return len(self._unseen.rows) + (0 if self._seen is None else len(self._seen.firsts))

    @property
    def has_counted_moves(self) -> bool:
        return "transition" in self.conjugate and "transition" in self._counted

    @property
    def has_stationary_start(self) -> bool:
        """Whether the start depends on the conjugate parameters, in a way that their counts leave out."""
        return self.has_counted_moves and "transition" in self.priors and not self.model.dynamics.learns_start

    def _is_read_elsewhere(self) -> bool:
        """Tell whether a user's loss or potential reads a parameter that would otherwise be conjugate."""
        if not self.priors:
            return False
        draws = take(self.centre, [0, 0])
        for name, parameter in self.rest.items():  # away from the centre, where a product may vanish
            draws[name] = parameter.constrain(np.full((2, parameter.size), 0.3))
        for name, prior in self.priors.items():
            own = self.conjugate[name]
            draws[name] = own.from_logs(prior.draw(np.ones((2, *own.free.shape)), self.rng))
        terms = np.c_[self.model.losses(draws, self._varied_rows)(slice(None)).sum(0).T, self._log_laws(draws).T]
        return not np.allclose(terms[0], terms[1], rtol=1e-9, equal_nan=True)

    @property
    def _varied_rows(self) -> Array:
        """Rows from all over the data, with the extremes of each column."""
        values = self.rows[:, 0]
        extremes = [np.argmax(values == pick.reduce(values), axis=0) for pick in (np.fmin, np.fmax)]
        return self.rows[np.union1d(extremes, np.linspace(0, len(values) - 1, _PROBED_ROWS).astype(np.intp))]

    def joined(self, points: Array, probabilities: Draws) -> Draws:
        """Return whole draws, from the coordinates (m, d) of the rest and the free conjugate parameters."""
        known = {name: self.centre[name].repeat(len(points), 0) for name in self.conjugate if name not in probabilities}
        draws = known | probabilities | self.rest.constrain(points)
        return {name: draws[name] for name in self.model.space}

    def coordinates(self, draws: Draws) -> Array:
        """Return the coordinates (m, d) of the rest."""
        return self.rest.unconstrain(draws) if self.rest.size else np.empty((n_draws(draws), 0))

    def charted(self, points: Array, draws: Draws) -> Array:
        """Return the coordinates of all parameters, from those of the rest and the draws of the conjugate ones."""
        return np.hstack(
            [
                points[:, self.rest.slices[name]] if name in self.rest else parameter.unconstrain(draws[name])
                for name, parameter in self.model.space.items()
            ]
        )

    def of_rest(self, charted: Array) -> Array:
        """Return the coordinates of the rest, from those of all parameters."""
        return np.hstack([charted[:, :0], *(charted[:, self.model.space.slices[name]] for name in self.rest)])

    def draw_paths(self, draws: Draws) -> Paths:
        """Draw one path for each draw."""
        if self._known_path is not None:
            return self._on_known_path(draws, self._known_path)
        recursion = self.model.recursion(draws, self._unseen)
        paths = self._tallied(*recursion.draw_paths(np.arange(n_draws(draws)), self.rng))
        if self._seen is None:
            return paths
        total, flow, first = self._seen.uses(draws, self.rng)
        return Paths(paths.states, paths.flow + flow, paths.first + first, paths.log_partition + total)

    def log_partition(self, draws: Draws) -> Array:
        """Return log Z (m,)."""
        if self._known_path is not None or self._seen is not None:
            return self.draw_paths(draws).log_partition
        return self.model.recursion(draws, self.data).log_partition()

    def _tallied(self, states: Array, log_partition: Array) -> Paths:
        flow, first = tallies.count_steps(*self.model.dynamics.trellis[:2], self._unseen.restart, states)
        return Paths(states, flow, first, log_partition)

    @cached_property
    def _known_path(self) -> Array | None:
        """The states (n, 1), if the user's `symbols` leave no doubt of them."""
        known = self.data.known
        is_sure = known is not None and known.min() >= 0 and np.array_equal(self.model.symbol, self.model.window)
        return known[:, None] if is_sure and len(self.model.symbol) == self.model.n_symbols else None  # type: ignore[index]

    def _on_known_path(self, draws: Draws, path: Array) -> Paths:
        """With one path to sum over, log Z needs no recursion."""
        paths = self._tallied(path.repeat(n_draws(draws), axis=1), np.empty(0))
        logs = np.log(np.maximum(np.vstack(self.model.dynamics.laws(draws)), 1e-300))
        total = (np.r_[paths.flow, paths.first] * logs).sum(0) - self.model.beta * self._total_loss(paths)(draws).sum(1)
        for name, counts in self._label_counts(paths).items():
            total += xlogy(counts, draws[name]).sum((1, 2))
        return paths._replace(log_partition=total)

    def use(self, paths: Paths) -> Array:
        """Return the rows (m, W + 1) behind each term of the data: each window's, and then the chain's."""
        entering = np.repeat(np.arange(len(paths.first)), np.diff(self.model.dynamics.trellis.first))
        use = np.zeros((len(self.model.dynamics.windows) + 1, paths.flow.shape[1]))
        np.add.at(use, self.model.window[entering], paths.flow)
        np.add.at(use, self.model.window, paths.first)
        use[-1] = len(self.rows)
        return use.T

    def counts(self, paths: Paths) -> Draws:
        """Return the counts (m, rows, outcomes) for each free conjugate parameter."""
        counts = self.model.dynamics.counts(paths.flow, paths.first) | self._label_counts(paths)
        return {name: counts[name].reshape(-1, *self.conjugate[name].free.shape) for name in self.priors}

    def _label_counts(self, paths: Paths) -> Draws:
        model, counts = self.model, {}
        for name, codes in self.codes.items():
            n_labels = self.conjugate[name].shape[1]
            counts[name] = model.beta * tallies.count_codes(
                codes, n_labels, paths.states, model.symbol, model.n_symbols
            )
        return counts

    def draw_probabilities(self, counts: Draws) -> Draws:
        """Draw the conjugate parameters given their counts alone."""
        return {
            name: self.conjugate[name].from_logs(prior.draw(counts[name], self.rng))
            for name, prior in self.priors.items()
        }

    def log_gain(self, draws: Draws, counts: Draws) -> Array | float:
        """Return the log ratio (m,) of the conjugate parameters' density given the counts to their prior density."""
        return sum(self.conjugate[name].log_gain(draws[name], counts[name]) for name in self.priors)

    def log_start(self, draws: Draws, paths: Paths) -> Array:
        """Return the log probability (m,) of the paths' first states, if the counts leave it out."""
        if not self.has_stationary_start:
            return np.zeros(paths.first.shape[1])
        return (paths.first * np.log(np.maximum(self.model.dynamics.laws(draws)[1], 1e-300))).sum(0)

    def _log_laws(self, draws: Draws) -> Array:
        """Return the log probabilities, draws last, of the edges and then the first states that are not counted."""
        dynamics = self.model.dynamics
        if self.has_counted_moves:
            return np.empty((0, n_draws(draws)))
        has_counted_start = dynamics.learns_start and "initial" in self.conjugate
        laws = (
            dynamics.edge_probability(draws).T[dynamics.edge] if has_counted_start else np.vstack(dynamics.laws(draws))
        )
        return np.log(np.maximum(laws, 1e-300))

    def _terms(self, total_loss: Callable[[Draws], Array], steps: Array) -> Terms:
        """Return the terms of the rest: the windows', the chain's on `steps` (E + S, m or 1), and the prior's."""

        def terms(points: Array) -> Array:
            draws = self.joined(points, {})
            losses = np.broadcast_to(total_loss(draws), (len(points), len(self.model.dynamics.windows)))
            logs = self._log_laws(draws)
            of_chain = (steps[: len(logs)] * logs).sum(0)
            return np.column_stack([-self.model.beta * losses, of_chain, self.rest.log_density_terms(points)])

        return terms

    def generic_terms(self) -> Terms:
        """Return terms in which every window and step counts, and no wild row hides the others."""
        dynamics, rows = self.model.dynamics, self._varied_rows

        def total_loss(draws: Draws) -> Array:
            return np.arcsinh(np.minimum(self.model.losses(draws, rows)(slice(None)), 1e300)).sum(0).T

        return self._terms(total_loss, 1 + self.rng.random((len(dynamics.edge) + len(dynamics.states), 1)))

    def expected_terms(self, draws: Draws) -> tuple[Terms, Array]:
        """Return the terms averaged over the paths of one draw, and the rows (W + 1,) behind those of the data."""
        expected = self.model.expectations(self.model.recursion(draws, self.data), by_window=True)
        weights = expected.weights[..., 0]
        terms = self._terms(self.model.loss.weighted_total(self.rows, weights), np.r_[expected.flow, expected.first])
        return terms, np.r_[weights.sum(0), len(weights)]

    def terms(self, paths: Paths) -> Terms:
        """Return the terms of m points, each on its own path."""
        return self._terms(self._total_loss(paths), np.r_[paths.flow, paths.first])

    def _total_loss(self, paths: Paths) -> Callable[[Draws], Array]:
        """Return the function from m draws to each window's total loss (m, W), less that of the counted labels."""
        rows, windows, weights = self._reduced(paths.states)
        shape = windows.shape[1], len(self.model.dynamics.windows)
        length = _BLOCK // (shape[0] * shape[1]) + 1

        def total_loss(draws: Draws) -> Array:
            losses, totals = self.model.losses(draws, rows), np.zeros(shape)
            for block in (slice(begin, begin + length) for begin in range(0, len(rows), length)):
                tallies.add_own_losses(losses(block), windows[block], weights[block], totals)
            return totals

        return total_loss

    def n_reduced_rows(self, n_paths: int) -> int:
        """Return on how many rows the terms of so many paths are evaluated."""
        n_windows = len(self.model.dynamics.windows)
        if self._levels is not None:
            return len(self._levels[0]) * n_windows
        if not self.model.loss.is_quadratic:
            return len(self.rows)
        return min(len(self.rows), 2 * self.rows[0].size * n_windows * n_paths + len(self._completeness[1]))

    @cached_property
    def _levels(self) -> tuple[Array, Array] | None:
        """The distinct values of a lone column and each row's among them, if they are few."""
        if self.rows[0].size > 1 or self.model.loss.is_quadratic:
            return None
        values, codes = np.unique(self.rows.ravel(), return_inverse=True)
        return (values, codes) if len(values) * len(self.model.dynamics.windows) < len(self.rows) else None

    @cached_property
    def _completeness(self) -> tuple[Array | slice, Array]:
        """The rows that lack no value, and those that lack some but have a loss."""
        is_absent = np.isnan(self.rows)
        is_complete = ~is_absent.any((1, 2))
        partial = np.flatnonzero(~is_complete & ~is_absent[:, 0].all(1))
        return slice(None) if is_complete.all() else np.flatnonzero(is_complete), partial

    def _reduced(self, states: Array) -> WeightedRows:
        """Return as few rows as give each window of each path the same total loss, whatever the parameters."""
        window, n_windows, n_paths = self.model.window, len(self.model.dynamics.windows), states.shape[1]
        if self._levels is not None:
            values, codes = self._levels
            weights = tallies.count_codes(codes, len(values), states, window, n_windows).reshape(n_paths, -1).T.copy()
            windows = np.arange(n_windows).repeat(len(values) * n_paths).reshape(weights.shape)
            return WeightedRows(np.tile(values, n_windows)[:, None, None], windows, weights)
        if self.n_reduced_rows(n_paths) == len(self.rows):
            return WeightedRows(self.rows, window[states], np.ones(states.shape))
        complete, partial = self._completeness
        values = self.rows.reshape(len(self.rows), -1)[complete]
        counts, means, scatter = tallies.group_moments(values, states[complete], window, n_windows)
        points = matching_points(means, scatter / np.maximum(counts, 1)[..., None, None])  # (m, W, 2 P, P)
        path, own, _ = np.indices(points.shape[:3]).reshape(3, -1)
        weights = np.eye(n_paths)[path] * counts[path, own, None] / points.shape[2]
        return WeightedRows(
            np.vstack([points.reshape(-1, *self.rows.shape[1:]), self.rows[partial]]),
            np.vstack([own[:, None].repeat(n_paths, 1), window[states[partial]]]),
            np.vstack([weights, np.ones((len(partial), n_paths))]),
        )
