"""What a fitted autoregression says of the next steps, whether their context is whole, short or broken by gaps."""

from typing import Any, NamedTuple

import numpy as np

from skmarkov._checks import check_numbers
from skmarkov._draws import log_mean_exp
from skmarkov._typing import Array, Draws
from skmarkov.models.base import Belief, Outlook
from skmarkov.models.inputs import next_inputs
from skmarkov.models.linear import Scaling, System
from skmarkov.models.linear_gaps import Bundles, Stretches
from skmarkov.models.moments import triangle
from skmarkov.models.runs import Runs, blocks

_PATHS = 2048
_GAP_DRAWS = 64


class Forecaster(NamedTuple):
    """An `Autoregression` with a posterior."""

    model: Any
    belief: Belief

    @property
    def scaling(self) -> Scaling:
        return self.model.scaling_

    def short_scores(self, windows: Array) -> Array:
        """Return the log predictive (n,) of the last value of windows that are shorter than order + 1."""
        system = self._short_system(windows.shape[1] - 1)
        return system.log_densities(self.scaling.regressors(windows))[:, 0] + self.scaling.log_slope

    def gap_scores(self, runs: Runs) -> tuple[Array, Array]:
        """Return the observed rows whose context has gaps, and their log predictive."""
        stretches = Stretches.of(runs, self.scaling.order)
        rows = stretches.rows()
        if not len(rows):
            return rows, np.empty(0)
        values = runs.windows(stretches.rows(self.scaling.order), 1)[:, 0]
        bundles = Bundles.each(values, stretches.stops - stretches.starts, self.scaling)
        system = self.scaling.system(self.belief.spread(_GAP_DRAWS))
        logs = np.transpose([each.log_densities for each in bundles.filtered(system, self.scaling.order)])
        is_seen = ~np.isnan(runs.values[rows]).any(1)
        return rows[is_seen], log_mean_exp(logs[is_seen]) + self.scaling.log_slope

    def predict(self, runs: Runs) -> Array:
        """Return the mean (n_rows, D) of the step after each row."""
        means, following = np.empty(runs.values.shape), next_inputs(runs)
        side = runs.values.shape[1]
        for depth, rows in runs.by_history(self.scaling.order):
            if not len(rows):
                continue
            weights = self._short_system(depth).weights if depth < self.scaling.order else self._mean_weights()
            for block in blocks(rows, weights.shape[1]):
                contexts = runs.windows(block, depth)[..., :side]
                means[block] = self.scaling.rows(following[block], contexts) @ weights[0]
        if self.model.filters(runs):
            rows, through_gaps = self._gap_means(runs, following)
            means[rows] = through_gaps
        return self.scaling.restore(means)

    def _gap_means(self, runs: Runs, following: Array) -> tuple[Array, Array]:
        """Return the rows that end a context with gaps, and the standardised mean of the step after each."""
        order = self.scaling.order
        stretches = Stretches.of(runs, order, with_tails=True)
        rows, lengths = stretches.rows(), stretches.stops - stretches.starts
        if not len(rows):
            return rows, runs.values[:0]
        unseen = np.c_[np.full_like(runs.values[: len(lengths)], np.nan), following[stretches.stops - 1]]
        values = np.insert(runs.windows(stretches.rows(order), 1)[:, 0], np.cumsum(lengths + order), unseen, axis=0)
        system = self._centred(self.scaling.system(self.belief.spread(_GAP_DRAWS)))
        filtered = Bundles.each(values, lengths + 1, self.scaling).filtered(system, order)
        firsts = np.cumsum(lengths + 1) - lengths - 1
        return rows, np.delete(sum(each.means for each in filtered), firsts, axis=0) / _GAP_DRAWS

    def futures(self, history: Array, inputs: Array, rng: np.random.Generator) -> Outlook:
        """Simulate the steps after `history` that have these `inputs` (horizon, P)."""
        horizon, side = len(inputs), len(self.scaling.centre)
        largest = max(horizon, len(self.model.statistics_.steps)) * side
        system = self.scaling.system(self.belief.spread(int(np.clip(2**24 // largest, 64, _PATHS))))
        size = len(system.weights)
        check_numbers(2 * size * horizon * side, "Lower `horizon`.")
        fixed = self.scaling.rows(inputs)
        if len(history) > self.scaling.order:
            contexts, centres = self._filtered_contexts(history, system, rng)
        else:
            contexts = centres = self._contexts(fixed[0, 1:], history[:, :side], size, rng)
        noise = rng.standard_normal((size, horizon, side))
        mean = self._centred(system).run(centres, fixed, 0 * noise).mean(0)
        return Outlook(self.scaling.restore(system.run(contexts, fixed, noise)), self.scaling.restore(mean))

    def simulate(self, draw: Draws, inputs: Array, rng: np.random.Generator) -> Array:
        """Return one sequence with these `inputs` (n_steps, P), under a single draw."""
        system, side = self.scaling.system(draw), len(self.scaling.centre)
        fixed = self.scaling.rows(inputs)
        if self.model.settings_.stationary and self.scaling.order:
            mean, whitening = system.stationary()
            context = mean + np.linalg.solve(whitening[0], rng.standard_normal(mean.shape[1]))
        else:
            context = self._contexts(fixed[0, 1:], np.empty((0, side)), 1, rng)
        return self.scaling.restore(system.run(context, fixed, rng.standard_normal((1, len(inputs), side)))[0])

    def _mean_weights(self) -> Array:
        names = self.model.space_.keys() & {"coef", "intercept", "effect"}
        return self.scaling.weights({name: np.asarray(self.belief[name].mean())[None] for name in names})

    def _centred(self, system: System) -> System:
        """Move the draws' weights to their exact mean, which makes the first step's forecast equal to `predict`."""
        return system._replace(weights=system.weights - system.weights.mean(0) + self._mean_weights())

    def _window_law(self) -> tuple[Array, Array]:
        """Return a mean and covariance root for (inputs, window): stationary at the posterior mean, or as observed."""
        model, side = self.model, len(self.scaling.centre)
        if model.settings_.stationary:
            draw = {name: np.asarray(self.belief[name].mean())[None] for name in model.space_}
            weights, root = self.scaling.system(draw)
            mean, whitening = System(np.insert(weights, [1] * side, 0, axis=1), root).stationary()
            return mean[0], np.linalg.inv(whitening[0])
        gram, root = model.statistics_.steps, model.statistics_.root
        mean = gram[0, 1:] / max(gram[0, 0], 1)
        one_more = np.diag(np.r_[np.ones(self.scaling.n_inputs), np.tile(model.noise_, self.scaling.order + 1)])
        return mean, np.vstack([root[:, 1:] - root[:, :1] * mean, one_more]).T / np.sqrt(gram[0, 0] + 1)

    def _short_system(self, depth: int) -> System:
        """Return the regression of a window's last value on its inputs and the `depth` values before it."""
        side = len(self.scaling.centre)
        mean, root = self._window_law()
        used = np.r_[: self.scaling.n_inputs, len(mean) - (depth + 1) * side : len(mean)]
        mean, root = mean[used], _lower(root[used])
        slopes = np.linalg.solve(root[:-side, :-side].T, root[-side:, :-side].T)
        return System(np.vstack([mean[-side:] - mean[:-side] @ slopes, slopes])[None], root[None, -side:, -side:])

    def _contexts(self, inputs: Array, history: Array, size: int, rng: np.random.Generator) -> Array:
        """Complete a short history into `size` standardised contexts, given the next step's standardised inputs."""
        recent = self.scaling.standardise(history).ravel()
        length = self.scaling.order * len(self.scaling.centre)
        if len(recent) == length:
            return np.tile(recent, (size, 1))
        known = np.r_[inputs, recent[::-1]]
        used = np.r_[: len(inputs), len(inputs) + np.arange(length)[::-1]]
        mean, root = self._window_law()
        mean, root = mean[used], _lower(root[used])
        noise = rng.standard_normal((size, len(used)))
        noise[:, : len(known)] = np.linalg.solve(root[: len(known), : len(known)], known - mean[: len(known)])
        return (mean + noise @ root.T)[:, len(inputs) :][:, ::-1]

    def _filtered_contexts(self, history: Array, system: System, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw the last context of a history with gaps, under each draw; return the draws and their means."""
        order = self.scaling.order
        filtered = list(Bundles.each(history, np.array([len(history) - order]), self.scaling).filtered(system, order))
        means = np.array([each.context for each in filtered])
        sizes, axes = np.linalg.eigh([each.covariance for each in filtered])
        noise = np.sqrt(np.maximum(sizes, 0)) * rng.standard_normal(means.shape)
        return means + np.einsum("mij,mj->mi", axes, noise), means


def _lower(root: Array) -> Array:
    """Return the Cholesky factor of ``root @ root.T``, without the rounding of forming it."""
    factor = triangle(np.c_[root, 1e-14 * np.diag(np.linalg.norm(root, axis=1))].T).T
    return factor * np.sign(np.diag(factor))
