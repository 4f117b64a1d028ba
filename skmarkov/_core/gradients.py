"""The gradient of the log posterior, from one smoothing pass.

By Fisher's identity, the gradient of log Z is that of the expected log joint density, with the law of the hidden path
held still. That is a sum of small terms, which we difference. So no loss or potential needs a gradient of its own.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from skmarkov._core.model import Expectations, JointModel
from skmarkov._core.observations import Observations
from skmarkov._draws import take
from skmarkov._recursions import Recursion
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

    def __init__(self, model: JointModel, data: Observations, with_prior: bool = True) -> None:
        self.model = model
        self.data = data
        self.with_prior = with_prior
        self.varies = model.dynamics.varies
        self.reverses = not (self.varies or model.dynamics.learns_start) and len(model.symbol) <= _MAX_REVERSED_STATES
        self.probed = data.take(_varied_rows(data))
        self.of_course = _Differences(self._probed_course, model.space.size) if self.varies else None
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
        dynamics = self.model.dynamics
        weights = len(self.data.rows) * len(dynamics.edge if self.varies else dynamics.windows)
        return max(weights, self.of_chain.gather.shape[1] * 8)

    def _of_batch(self, points: Array, steps: Array) -> tuple[Array, Array]:
        model = self.model
        recursion = model.recursion(model.space.constrain(points), self.data)
        expected = model.expectations(recursion, by_window=True, by_step=self.varies)
        uses = self._uses(expected, recursion)

        def chain_terms(nudged: Array) -> Array:
            terms = self._chain_terms(nudged.reshape(-1, points.shape[1])).reshape(*nudged.shape[:2], -1)
            terms[..., : len(uses)] *= uses.T
            return terms

        slopes = self.of_chain.slopes(chain_terms, points, steps)
        slopes -= model.beta * self.of_loss.slopes(lambda at: self._total_losses(at, expected.weights), points, steps)
        if self.of_course is not None:
            slopes += self.of_course.slopes(lambda nudged: self._total_course(nudged, expected), points, steps)
        return expected.log_partition + (model.space.log_density(points) if self.with_prior else 0.0), slopes

    def _chain_terms(self, points: Array) -> Array:
        """Return the log probabilities of the edges, perhaps those of the first states, and the prior's terms."""
        dynamics = self.model.dynamics
        draws = self.model.space.constrain(points)
        logs = _floored_log(dynamics.moves(draws) if self.reverses else np.vstack(dynamics.laws(draws))).T
        return np.hstack([logs, self.model.space.log_density_terms(points)]) if self.with_prior else logs

    def _uses(self, expected: Expectations, recursion: Recursion) -> Array:
        """Return how often each of the log probabilities of `_chain_terms` counts, draws last."""
        probability, start = recursion.chain
        if recursion.course is not None:  # what it overrides counts in `_total_course`
            return np.vstack([0 * probability, expected.first.sum(0) * (recursion.course.starts is None)])
        if not self.reverses:
            return np.vstack([expected.flow, expected.first])
        source, first, _ = self.model.dynamics.trellis
        target = np.repeat(np.arange(len(start)), np.diff(first))
        return expected.flow + _past_flow(source, target, probability, start, expected.first)

    def _probed_losses(self, points: Array) -> Array:
        """Return each window's loss (m, W) on a few rows, which show the coordinates that it depends on."""
        losses = self.model.losses(self.model.space.constrain(points), self.probed.usable)(slice(None))
        return np.nan_to_num(losses, posinf=0).sum(0).T

    def _course(self, points: Array, data: Observations) -> list[Callable[[slice], Array]]:
        """Return the functions that give the edges' probabilities on some rows, and the start's if they vary too."""
        course: Any = self.model.dynamics.course(self.model.space.constrain(points), data)
        return [laws for laws in course if laws is not None]

    def _probed_course(self, points: Array) -> Array:
        rows = slice(0, len(self.probed.rows))
        return np.vstack([_floored_log(laws(rows)).sum(0) for laws in self._course(points, self.probed)]).T

    def _total_course(self, nudged: Array, expected: Expectations) -> Array:
        """Return the expected log probability (k, m, G) of the uses of each edge and start, at points (k, m, d)."""
        course = self._course(nudged.reshape(-1, nudged.shape[2]), self.data)
        totals = [
            _weighted_sum(lambda rows, laws=laws: _floored_log(laws(rows)), uses, len(nudged))  # type: ignore[misc]
            for laws, uses in zip(course, (expected.flow, expected.first), strict=False)
        ]
        return np.dstack(totals)

    def _total_losses(self, nudged: Array, weights: Array) -> Array:
        """Return each window's total loss (k, m, W) at points (k, m, d), under the weights (T, W, m) of the draws."""
        loss, rows = self.model.loss, self.data.usable
        n_nudges, count, size = nudged.shape
        draws = self.model.space.constrain(nudged.reshape(-1, size))
        if n_nudges > _MAX_ROW_NUDGES:
            totals = [
                loss.weighted_total(rows, weights[..., m])(take(draws, slice(m, None, count))) for m in range(count)
            ]
            return np.stack(totals, axis=1)
        losses = self.model.losses(draws, rows)
        return _weighted_sum(lambda block: np.minimum(losses(block), 1e300), weights, n_nudges)


def _weighted_sum(terms: Callable[[slice], Array], weights: Array, n_nudges: int) -> Array:
    """Sum over the rows the `terms` (T, G, k * m) of k nudges of m draws, under `weights` (n, G, m): (k, m, G)."""
    n_rows, n_terms, count = weights.shape
    totals = np.zeros((n_nudges, count, n_terms))
    length = _BLOCK // totals.size + 1
    for begin in range(0, n_rows, length):
        block = slice(begin, min(begin + length, n_rows))
        totals += np.einsum("tgkm,tgm->kmg", terms(block).reshape(-1, n_terms, n_nudges, count), weights[block])
    return totals


def _floored_log(probability: Array) -> Array:
    return np.log(np.maximum(probability, 1e-300))


def _varied_rows(data: Observations) -> Array:
    """Return a few rows from all over the data, among which each column has a value."""
    spread = np.linspace(0, len(data.rows) - 1, _PROBED_ROWS).astype(np.intp)
    return np.union1d(spread, np.argmin(np.isnan(data.usable[:, 0]), axis=0))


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
