"""Stays of negative binomial length, as a chain on phases.

A stay less its last step is the sum of `shape` geometric counts, each of which goes on with probability p. Those that
are not 0 are its phases, so their number is binomial. The state is the symbol and the number of phases still to come.
"""

from typing import Any

import numpy as np
from scipy import stats
from scipy.special import binom

from skmarkov._core.dynamics.base import Dynamics
from skmarkov._draws import matrix_power
from skmarkov._recursions import Trellis
from skmarkov._typing import Array, Draws
from skmarkov.parameters import Distributed, Magnitude, Parameter
from skmarkov.parameters.dirichlet import default_simplex
from skmarkov.thermo import Shift, stationary_laws

MAX_SHAPE = 12
_PHASES = np.arange(MAX_SHAPE + 1)
_LEAST = 1e-40  # the chance of a phase that the shape rules out; a true 0 would need the slow recursion on logarithms


class Durations(Dynamics):
    """Each stay lasts ``duration_mean`` steps on average, and ends in a jump by ``transition``, whose diagonal is 0.

    A fractional ``duration_shape`` mixes the two whole ones around it. A symbol that cannot be left jumps to itself.
    """

    is_markov = False

    def __init__(self, shift: Shift, learns_start: bool) -> None:
        super().__init__(shift, 1, learns_start, 1)
        size, n_phases = shift.n_symbols, len(_PHASES)
        allowed = np.zeros((size, size), bool)
        allowed[self.graph.source, self.graph.symbol] = True
        if not allowed.diagonal().all():
            raise ValueError("With explicit durations every symbol must be able to last: allow (k, k) in `forbidden`.")
        self.jumps = allowed & (np.eye(size) * allowed.sum(1) <= 1)
        possible = np.kron(np.eye(size), np.diag(_PHASES > 0) + np.eye(n_phases, k=-1))
        possible += np.kron(self.jumps, np.outer(_PHASES == 0, np.ones(n_phases)))
        target, source = np.nonzero(possible.T)
        self._before = np.divmod(source, n_phases)
        self._after = np.divmod(target, n_phases)
        self.states = self.states.repeat(n_phases, axis=0)
        self.cluster = self.cluster.repeat(n_phases)
        self.trellis = Trellis.of(source, target, self.states[:, 0])
        self.edge = shift.index(np.c_[self._before[0], self._after[0]])

    def parameters(self) -> dict[str, Parameter]:
        shape = (self.shift.n_symbols,)
        mean = Magnitude(shape, 8.0, 1.0, ("symbol",))
        mean.domain = (1.0, np.inf)
        return {
            "duration_mean": mean,
            "duration_shape": Distributed(shape, stats.lognorm(1.0, scale=1.5), (0.0, MAX_SHAPE), ("symbol",)),
            "transition": default_simplex(self.jumps, ("context", "next symbol")),
            **super().parameters(),
        }

    def _chains(self, draws: Draws) -> tuple[Array, None]:
        """Return the Markov chain of the same mean stays, which has the same stationary law."""
        leaves = 1 / draws["duration_mean"][..., None]
        matrix = leaves * draws["transition"] + (1 - leaves) * np.eye(len(self.jumps))
        return matrix[:, self.graph.source, self.graph.symbol], None

    def _phases(self, draws: Draws) -> tuple[Array, Array]:
        """Return the chance (m, K) that a phase ends at a step, and the law (m, K, phases) of a stay's first phase."""
        shape = np.maximum(draws["duration_shape"], _LEAST)
        ends = shape / (shape + draws["duration_mean"] - 1)
        whole = np.floor(shape)[..., None]
        fraction = shape[..., None] - whole
        fewer, more = (_binomial(count, ends[..., None]) for count in (whole, whole + 1))
        return ends, np.maximum((1 - fraction) * fewer + fraction * more, _LEAST)

    def _in_equilibrium(self, draws: Draws) -> Array:
        """Return the law (m, K, phases) of the phase at a random step of a stay, by which a first stay is censored."""
        ends, first = self._phases(draws)
        reached = first[..., ::-1].cumsum(2)[..., ::-1]
        spent = reached / np.where(_PHASES > 0, ends[..., None], 1)
        return spent / spent.sum(2, keepdims=True)

    def moves(self, draws: Draws) -> Array:
        ends, first = self._phases(draws)
        (symbol, phase), (next_symbol, next_phase) = self._before, self._after
        jumping = draws["transition"][:, symbol, next_symbol] * first[:, next_symbol, next_phase]
        return np.where(phase == 0, jumping, np.where(next_phase == phase, 1 - ends[:, symbol], ends[:, symbol])).T

    def laws(self, draws: Draws) -> tuple[Array, Array]:
        start = draws["initial"] if self.learns_start else stationary_laws(self.graph, self.edge_probability(draws))
        return self.moves(draws), (start[..., None] * self._in_equilibrium(draws)).reshape(len(start), -1).T

    def matrix(self, draws: Draws, elapsed: float | None = None) -> Array:
        """Return the law of the symbol some steps after a random step of each symbol's stay."""
        within = self._in_equilibrium(draws)
        count, size, n_phases = within.shape
        steps = np.zeros((count, size, n_phases, size, n_phases))
        steps[:, *self._before, *self._after] = self.moves(draws).T
        powers = matrix_power(steps.reshape(count, size * n_phases, -1), elapsed).reshape(steps.shape)
        return np.einsum("mia,miajb->mij", within, powers)

    def counts(self, flow: Array, first: Array) -> Draws:
        counts = np.zeros((*self.jumps.shape, flow.shape[1]))
        np.add.at(counts, (self._before[0], self._after[0]), flow * (self._before[1] == 0)[:, None])
        return {"transition": counts.transpose(2, 0, 1), **super().counts(flow, first)}

    def estimate(self, flow: Array, first: Array, parameters: Any) -> Draws:
        n_steps = flow.T @ np.eye(len(self.jumps))[self._before[0]]
        n_stays = self.counts(flow, first)["transition"].sum(2)
        return super().estimate(flow, first, parameters) | {"duration_mean": (n_steps + 2) / (n_stays + 1)}

    def relabel(self, draws: Draws, order: Array) -> Draws:
        own = {name: draws[name][:, order] for name in ("duration_mean", "duration_shape")}
        return own | {"transition": draws["transition"][:, order[:, None], order]} | super().relabel(draws, order)


def _binomial(count: Array, failure: Array) -> Array:
    """Return the chance of each number of phases, among `count` counts that are each 0 with chance `failure`."""
    return binom(count, _PHASES) * (1 - failure) ** _PHASES * failure ** np.maximum(count - _PHASES, 0)
