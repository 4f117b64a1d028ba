"""Finding the symbols that the data do not need.

The highest point of the posterior gives such a symbol half of a true one's rows, but nearly all the mass lies where it
has none. A chain would take thousands of sweeps to drift there, so we empty it beforehand.
"""

from typing import NamedTuple

import numpy as np

from skmarkov._core.model import Expectations, JointModel
from skmarkov._core.observations import Observations
from skmarkov._draws import take
from skmarkov._recursions import Recursion
from skmarkov._typing import Array, Draws
from skmarkov.losses.labels import expected_counts
from skmarkov.parameters import Simplex

DOUBT = 8.0  # nats by which a rough mass may be wrong
_MAX_STEPS = 12
_HOPE = 6  # times its last gain, which is all that a climb is still expected to gain
_SHARPNESS = 4  # the information in one row about a coordinate, whose prior is 1 wide
_SCREENED_ROWS = 300  # for each symbol
_MAX_WEIGHTS = 2**24


class Pruned(NamedTuple):
    """One `draw` in which the `idle` (K,) symbols have no rows, and a rough log `mass` of the posterior around it."""

    draw: Draws
    idle: Array
    mass: float


def prunings(model: JointModel, data: Observations, draw: Draws) -> list[Pruned]:
    """Empty one symbol after another of a draw while the mass matters. Return those that do, the heaviest first."""
    found = [Pruned(draw, np.zeros(model.n_symbols, bool), np.nan)]
    sample = model.subsample(data, _SCREENED_ROWS * model.n_symbols)
    if sample is not data and len(_Pruner(model, sample).descend(draw, n_levels=1)) == 1:
        return found
    found = sorted(_Pruner(model, data).descend(draw, model.n_symbols - 1), key=lambda pruned: -pruned.mass)
    return [pruned for pruned in found if pruned.mass > found[0].mass - DOUBT]


def rough_mass(model: JointModel, data: Observations, draw: Draws) -> float:
    """Return a rough log mass of the posterior around one draw."""
    return float(_Pruner(model, data).step(draw, np.zeros((1, model.n_symbols), bool))[0][0])


class _Pruner:
    """EM in which each draw has its own idle symbols."""

    def __init__(self, model: JointModel, data: Observations) -> None:
        self.model = model
        self.data = data
        own = [parameter for name, parameter in model.space.items() if name not in model.loss.label_laws()]
        self.n_own = sum(parameter.size for parameter in own if parameter.dims[:1] == ("symbol",)) / model.n_symbols
        self.may_idle = np.ones(model.n_symbols, bool)
        if data.known is not None:
            self.may_idle[data.known[data.known >= 0]] = False

    def descend(self, draw: Draws, n_levels: int) -> list[Pruned]:
        """Return the draw, and then the best way to empty each further symbol, until that loses too much."""
        found = [self._climb(draw, np.zeros((1, self.model.n_symbols), bool), -np.inf, n_steps=1)]
        width = max(_MAX_WEIGHTS // (len(self.data.rows) * self.model.n_symbols), 1)
        for _ in range(n_levels):
            draw, idle, _ = found[-1]
            options = (idle | np.eye(len(idle), dtype=bool))[self.may_idle & ~idle]
            least = max(pruned.mass for pruned in found) - DOUBT
            batches = (options[begin : begin + width] for begin in range(0, len(options), width))
            tried = [self._climb(take(draw, [0] * len(batch)), batch, least) for batch in batches]
            if not tried or (best := max(tried, key=lambda pruned: pruned.mass)).mass <= least:
                break
            found.append(best)
        return found

    def _climb(self, draws: Draws, idle: Array, least: float, n_steps: int = _MAX_STEPS) -> Pruned:
        """Return the best of draws with `idle` (m, K) symbols, after EM steps from those that may reach `least`."""
        best = Pruned(take(draws, [0]), idle[0], -np.inf)
        before = np.full(len(idle), -np.inf)
        for _ in range(n_steps):
            masses, later = self.step(draws, idle)
            top = int(masses.argmax())
            if masses[top] > best.mass:
                best = Pruned(take(draws, [top]), idle[top], float(masses[top]))
            with np.errstate(invalid="ignore"):
                gains = masses - before
                goes_on = (gains > 1) & (masses + _HOPE * gains > max(least, best.mass))
            if not goes_on.any():
                break
            draws = take(later, goes_on)
            idle = idle[goes_on]
            before = masses[goes_on]
        return best

    def step(self, draws: Draws, idle: Array) -> tuple[Array, Draws]:
        """Return the rough masses (m,) of some draws, and the draws after an EM step."""
        model, data = self.model, self.data
        losses = model.losses(draws, data.usable, data.known)
        barrier = np.where(idle.T[model.dynamics.windows[:, -1]], np.inf, 0.0)
        laws = model.dynamics.laws(draws)
        expected = model.expectations(
            Recursion(model.dynamics.trellis, *laws, lambda rows: losses(rows) + barrier, data.restart, model.beta)
        )
        counts = self._counts(expected)
        later = draws | model.loss.estimate(data.usable, expected.weights, draws)
        later |= {name: model.space[name].mean_given(own) for name, own in counts.items()}  # type: ignore[attr-defined]
        masses = expected.log_partition - self._cost(draws, counts, expected.weights.sum(0))
        return np.nan_to_num(masses, nan=-np.inf, neginf=-np.inf), model.space.constrain(model.space.unconstrain(later))

    def _counts(self, expected: Expectations) -> Draws:
        counts = self.model.dynamics.counts(expected.flow, expected.first)
        for name, column in self.model.loss.label_laws().items():
            n_labels = self.model.space[name].shape[1]
            counts[name] = self.model.beta * expected_counts(self.data.usable[:, 0, column], n_labels, expected.weights)
        return counts

    def _cost(self, draws: Draws, counts: Draws, use: Array) -> Array:
        """Return the nats (m,) that it takes to narrow the prior down to the posterior, were the path known."""
        cost = self.n_own / 2 * np.log1p(_SHARPNESS * self.model.beta * use).sum(0)
        for name, own in counts.items():
            parameter = self.model.space[name]
            if isinstance(parameter, Simplex) and parameter.size:
                cost += parameter.log_gain(draws[name], own)
        return cost
