"""The gradient of the log posterior, from one smoothing pass.

By Fisher's identity, the gradient of log Z is that of the expected log joint density, with the law of the hidden path
held still. That is a sum of small terms, which we difference. So no loss or potential needs a gradient of its own.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from skmarkov._draws import take
from skmarkov._hidden.model import Expectations, HiddenModel
from skmarkov._hidden.observations import Observations
from skmarkov._typing import Array
from skmarkov.inference.separable import Stencil, Terms

_STEP = 1e-5  # in coordinates, where priors are about 1 wide
_PROBED_ROWS = 64
_MAX_REVERSED_STATES = 128  # past this, solving for the stationary start's gradient costs more than differencing it
_MAX_ROW_NUDGES = 16  # past this, it pays to reduce the rows to a few for each draw
_WEIGHTS_HELD = 2**23
_BLOCK = 2**17


class Gradient:
    """The log posterior density of a model's coordinates, with its gradient.

    Without `with_prior` it is log Z alone, in the same coordinates.
    """

    def __init__(self, model: HiddenModel, data: Observations, with_prior: bool = True) -> None:
        self.model = model
        self.data = data
        self.with_prior = with_prior
        self.reverses = not model.dynamics.learns_start and len(model.symbol) <= _MAX_REVERSED_STATES
        self.of_chain = _Differences(self._chain_terms, model.space.size)
        self.of_loss = _Differences(self._probed_losses, model.space.size)

    def __call__(self, points: Array, steps: Array | float = _STEP) -> tuple[Array, Array]:
        """Return the values (m,) and gradients (m, d) at points (m, d); -inf and 0 where the density is zero.

        `steps` broadcasts to (m, d). They must be small beside the posterior's width along each axis.
        """
        steps = np.broadcast_to(steps, points.shape)
        values = np.empty(len(points))
        slopes = np.empty(points.shape)
        size = max(_WEIGHTS_HELD // max(self._held_for_a_draw(), 1), 1)
        with np.errstate(all="ignore"):  # a far-flung point may overflow, and then has no density
            for begin in range(0, len(points), size):
                batch = slice(begin, begin + size)
                values[batch], slopes[batch] = self._of_batch(points[batch], steps[batch])
        is_inside = np.isfinite(values) & np.isfinite(slopes).all(1)
        return np.where(is_inside, values, -np.inf), np.where(is_inside[:, None], slopes, 0.0)

    def _held_for_a_draw(self) -> int:
        weights = len(self.data.rows) * len(self.model.dynamics.windows)
        return max(weights, self.of_chain.gather.shape[1] * 8)

    def _of_batch(self, points: Array, steps: Array) -> tuple[Array, Array]:
        model = self.model
        recursion = model.recursion(model.space.constrain(points), self.data)
        expected = model.expectations(recursion, by_window=True)
        uses = self._uses(expected, *recursion.chain)

        def chain_terms(nudged: Array) -> Array:
            terms = self._chain_terms(nudged.reshape(-1, points.shape[1])).reshape(*nudged.shape[:2], -1)
            terms[..., : len(uses)] *= uses.T
            return terms

        slopes = self.of_chain.slopes(chain_terms, points, steps)
        slopes -= model.beta * self.of_loss.slopes(lambda at: self._total_losses(at, expected.weights), points, steps)
        return expected.log_partition + (model.space.log_density(points) if self.with_prior else 0.0), slopes

    def _chain_terms(self, points: Array) -> Array:
        """Return the log probabilities of the edges, perhaps those of the first states, and the prior's terms."""
        dynamics = self.model.dynamics
        draws = self.model.space.constrain(points)
        laws = dynamics.edge_probability(draws).T[dynamics.edge] if self.reverses else np.vstack(dynamics.laws(draws))
        logs = np.log(np.maximum(laws.T, 1e-300))
        return np.hstack([logs, self.model.space.log_density_terms(points)]) if self.with_prior else logs

    def _uses(self, expected: Expectations, probability: Array, start: Array) -> Array:
        """Return how often each of the log probabilities of `_chain_terms` counts, draws last."""
        if not self.reverses:
            return np.vstack([expected.flow, expected.first])
        source, first, _ = self.model.dynamics.trellis
        target = np.repeat(np.arange(len(start)), np.diff(first))
        return expected.flow + _past_flow(source, target, probability, start, expected.first)

    def _probed_losses(self, points: Array) -> Array:
        """Return each window's loss (m, W) on a few rows, which show the coordinates that it depends on."""
        rows = self.data.usable
        spread = np.linspace(0, len(rows) - 1, _PROBED_ROWS).astype(np.intp)
        seen = np.argmin(np.isnan(rows[:, 0]), axis=0)
        losses = self.model.losses(self.model.space.constrain(points), rows[np.union1d(spread, seen)])(slice(None))
        return np.nan_to_num(losses, posinf=0).sum(0).T

    def _total_losses(self, nudged: Array, weights: Array) -> Array:
        """Return each window's total loss (k, m, W) at points (k, m, d), under the weights (T, W, m) of the draws."""
        loss, rows = self.model.loss, self.data.usable
        n_nudges, count, size = nudged.shape
        draws = self.model.space.constrain(nudged.reshape(-1, size))
        totals = np.zeros((n_nudges, count, weights.shape[1]))
        if n_nudges > _MAX_ROW_NUDGES:
            for m in range(count):
                totals[:, m] = loss.weighted_total(rows, weights[..., m])(take(draws, slice(m, None, count)))
            return totals
        losses = self.model.losses(draws, rows)
        length = _BLOCK // totals.size + 1
        for begin in range(0, len(rows), length):
            block = slice(begin, begin + length)
            finite = np.minimum(losses(block), 1e300).reshape(-1, weights.shape[1], n_nudges, count)
            totals += np.einsum("twkm,twm->kmw", finite, weights[block])
        return totals


class _Differences:
    """Central differences of the sum of some `terms`, in which coordinates that share no term move together."""

    def __init__(self, terms: Terms, size: int) -> None:
        stencil = Stencil(terms, np.zeros(size), np.random.default_rng(0))
        axis, term = np.nonzero(stencil.pattern)
        n_terms = stencil.pattern.shape[1]
        self.moves = (np.arange(stencil.colour.max() + 1)[:, None] == stencil.colour) & stencil.pattern.any(1)
        where = axis, stencil.colour[axis] * n_terms + term
        self.gather = csr_array((np.ones(len(axis)), where), (size, len(self.moves) * n_terms))

    def slopes(self, terms: Callable[[Array], Array], points: Array, steps: Array) -> Array:
        """Return the gradients (m, d), where `terms` maps points (k, m, d) to (k, m, G)."""
        if not self.moves.any():
            return np.zeros(points.shape)
        nudges = self.moves[:, None] * steps
        ahead, behind = np.split(terms(points + np.concatenate([nudges, -nudges])), 2)
        changes = (ahead - behind).mT.reshape(-1, len(points))
        return (self.gather @ changes).T / (2 * steps)


def _past_flow(source: Array, target: Array, probability: Array, stationary: Array, first: Array) -> Array:
    """Return how much more than usual each edge (E, m) was used before the sequences began in the states `first`.

    A stationary start is the end of an endless path, so its gradient is that of these uses.
    """
    n_states, count = stationary.shape
    backward = stationary[source] * probability / np.maximum(stationary[target], 1e-300)
    system = (1 + 1e-14) * np.eye(n_states) + stationary.T[..., None]  # regular even for a chain that falls apart
    system[:, source, target] -= backward.T
    excess = first - first.sum(0) * stationary
    visits = np.linalg.solve(system, excess.T[..., None]).reshape(count, n_states)
    return visits.T[target] * backward
