"""What a fitted hidden model says about data: averages of the recursion over posterior draws."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from skmarkov._checks import check_numbers
from skmarkov._core.horizon import Horizon
from skmarkov._core.model import JointModel, summing
from skmarkov._core.observations import Observations
from skmarkov._draws import log_sum_exp, take
from skmarkov._recursions import Recursion
from skmarkov._typing import Array, Draws
from skmarkov.inference.sampler import resample
from skmarkov.losses.base import Future
from skmarkov.posterior import WeightedDraws

_FORECAST_PATHS = 4000


def check_possible(log_weight: float) -> None:
    """Refuse to condition on data that have no weight."""
    if not log_weight > -np.inf:
        raise ValueError(
            "No allowed path can explain X: it needs a forbidden word or a step of probability 0. `score_steps` is "
            "-inf at the rows where this happens."
        )


class Predictor(NamedTuple):
    """A model with m `draws` of its parameters and their `weights` (m,)."""

    model: JointModel
    draws: Draws
    weights: Array

    def typical(self, data: Observations, posterior: WeightedDraws) -> Draws:
        """Return the posterior mean as one draw, unless it fits the data worse than most draws: then the best draw."""
        if len(posterior.weights) == 1:
            return self.draws
        rivals = take(self.draws, np.argsort(-self.weights, kind="stable")[:15])
        options = {name: np.concatenate([[posterior[name].mean()], rivals[name]]) for name in rivals}
        fits = self.model.partition_function(data)(options)
        return take(options, [0 if fits[0] >= np.median(fits[1:]) else 1 + int(fits[1:].argmax())])

    def one_step_losses(self, data: Observations) -> Iterator[tuple[slice, Array]]:
        """Yield, block by block, each row's loss (T, m) given the rows before: filtered at beta, judged at 1."""
        is_evidence = self.model.beta == 1 and data.usable is data.rows
        losses = None if data.usable is data.rows else self.model.losses(self.draws, data.rows)
        for block in self.model.recursion(self.draws, data).forward(keep=not is_evidence):
            if is_evidence:
                yield block.rows, -block.evidence
            else:
                judged = (block.loss if losses is None else losses(block.rows))[:, self.model.window]
                yield block.rows, -log_sum_exp(block.log_predicted[:-1] - judged, axis=1)

    def scores(self, data: Observations) -> Array:
        """Return the log posterior predictive (n,) of each row; NaN for a missing one."""
        scores = np.empty(len(data.rows))
        for rows, losses in self.one_step_losses(data):
            scores[rows] = (
                -losses[:, 0] if len(self.weights) == 1 else log_sum_exp(np.log(self.weights) - losses, axis=1)
            )
        scores[data.is_missing] = np.nan
        return scores

    def certified_losses(self, data: Observations) -> Iterator[Array]:
        """Yield the one-step losses with NaN for the rows that a certificate leaves out."""
        is_left_out = data.is_missing | data.lacks_context
        for rows, losses in self.one_step_losses(data):
            losses[is_left_out[rows]] = np.nan
            yield losses

    def _averaged(self, laws: Array) -> Array:
        return (
            laws[..., 0]
            if len(self.weights) == 1
            else (laws.reshape(-1, len(self.weights)) @ self.weights).reshape(laws.shape[:2])
        )

    def filtered(self, data: Observations, entry: Array | None = None) -> tuple[Array, Array]:
        """Return each symbol's probability (n, K) given the rows so far, and the log laws (S, m) of the next state."""
        result, by_symbol = (
            np.empty((len(data.rows), self.model.n_symbols)),
            summing(self.model.symbol, self.model.n_symbols),
        )
        for block in self.model.recursion(self.draws, data, entry).forward():
            check_possible(block.shift.min())
            result[block.rows] = by_symbol(self._averaged(block.filtered))
        return result, block.log_next

    def ahead(self, data: Observations) -> Array:
        """Return each symbol's probability (n, K) at the row after each row, given the rows so far."""
        dynamics, size = self.model.dynamics, self.model.n_symbols
        source, first, _ = dynamics.trellis
        by_symbol = summing(self.model.symbol.repeat(np.diff(first)), size)
        blind = self._unobserved(Observations.blank(len(data.rows), data.covariates, data.elapsed))
        result = np.empty((len(data.rows), size))
        for block in self.model.recursion(self.draws, data).forward():
            flow = block.filtered[:, source] * blind.edges(block.rows)
            result[block.rows] = by_symbol(self._averaged(flow))
        return result

    def clusters(self, data: Observations) -> Array:
        """Return the probability (n_sequences, C) that each sequence is of each type."""
        cluster = self.model.dynamics.cluster
        by_cluster = summing(cluster, cluster.max() + 1)
        is_last = np.append(data.restart[1:], True)
        parts = []
        for block in self.model.recursion(self.draws, data).forward():
            check_possible(block.shift.min())
            parts.append(self._averaged(block.filtered)[is_last[block.rows]])
        return by_cluster(np.vstack(parts))

    def smoothed_states(self, data: Observations) -> Iterator[tuple[slice, Array]]:
        """Yield, last block first, each state's probability (T, S) given all rows."""
        for block, laws in self.model.recursion(self.draws, data).backward():
            check_possible(block.shift.min())
            yield block.rows, self._averaged(laws)

    def smoothed(self, data: Observations) -> Array:
        """Return each symbol's probability (n, K) given all rows."""
        result, by_symbol = (
            np.empty((len(data.rows), self.model.n_symbols)),
            summing(self.model.symbol, self.model.n_symbols),
        )
        for rows, laws in self.smoothed_states(data):
            result[rows] = by_symbol(laws)
        return result

    def paths(self, data: Observations, n_paths: int, rng: np.random.Generator) -> Array:
        """Return the states (n, n_paths) of paths from the joint posterior."""
        check_numbers(n_paths * len(data.rows), "Lower `n_paths`.")
        lanes = rng.choice(len(self.weights), n_paths, p=self.weights)
        used, lanes = np.unique(lanes, return_inverse=True)
        states, log_partition = self.model.recursion(take(self.draws, used), data).draw_paths(lanes, rng)
        check_possible(log_partition.min())
        return states

    def best_path(self, data: Observations) -> Array:
        """Return the states (n,) of the first draw's most probable path."""
        states, log_weight = self.model.recursion(self.draws, data).best_path()
        check_possible(log_weight)
        return states

    def _unobserved(self, blank: Observations, entry: Array | None = None) -> Recursion:
        """Return the recursion over rows without data, which go on from `entry` if that is given."""
        dynamics = self.model.dynamics
        blank = blank._replace(restart=blank.restart & (entry is None))
        shape = len(dynamics.windows), len(self.weights)

        def no_loss(rows: slice) -> Array:
            return np.zeros((rows.stop - rows.start, *shape))

        course = dynamics.course(self.draws, blank)
        return Recursion(dynamics.trellis, *dynamics.laws(self.draws), no_loss, blank.restart, 1.0, entry, course)

    def simulate(
        self, blank: Observations, n_columns: int, rng: np.random.Generator, covariates: Any = None
    ) -> tuple[Array, Array]:
        """Return values (n, D) and their symbols (n,) for some `blank` rows, under one random draw."""
        check_numbers(len(blank.rows) * (n_columns + len(self.model.symbol)), "Lower `n_samples`.")
        one = Predictor(self.model, take(self.draws, [rng.choice(len(self.weights), p=self.weights)]), np.ones(1))
        states = one._unobserved(blank).draw_paths(np.zeros(1, np.intp), rng)[0]
        past = np.full((self.model.loss.n_lags, n_columns), np.nan)
        loss = self.model.loss.given(covariates, len(blank.rows), None)
        values = loss.simulate(one.draws, self.model.window[states], past, rng)
        return values[:, 0], self.model.symbol[states[:, 0]]

    def forecasts(self, data: Observations, horizon: Horizon, n_outputs: int, rng: np.random.Generator) -> list:
        """Return the forecast that follows each sequence, for data with `n_outputs` numbers and labels in all."""
        ends = [*np.flatnonzero(data.restart), len(data.rows)]
        width = _FORECAST_PATHS * n_outputs * (len(ends) - 1) + len(self.model.symbol) * len(self.weights)
        check_numbers(horizon.n_steps * width, "Lower `horizon`, or forecast fewer sequences at a time.")
        sequences = (data.take(slice(*rows)) for rows in pairwise(ends))
        return [self._forecast(sequence, horizon, rng) for sequence in sequences]

    def _forecast(self, data: Observations, horizon: Horizon, rng: np.random.Generator) -> Any:
        data, blank = horizon.after(data)
        for block in self.model.recursion(self.draws, data).forward(keep=False):
            check_possible(block.shift.min())
            entry = block.log_next
        ahead = self._unobserved(blank, entry)
        by_window = summing(self.model.window, len(self.model.dynamics.windows))
        laws = by_window(np.vstack([block.filtered for block in ahead.forward()]))
        lanes = resample(self.weights, _FORECAST_PATHS, rng)
        future = Future(self.draws, self.weights, laws, self.model.window[ahead.draw_paths(lanes, rng)[0]], lanes)
        loss = self.model.loss.given(horizon.covariates, horizon.n_steps, data.rows[:, 0])
        return loss.forecast(future, data.past, rng)
