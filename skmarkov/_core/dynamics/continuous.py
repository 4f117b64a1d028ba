"""Chains that move at any time, and are seen at some."""

from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.sparse.csgraph import floyd_warshall

from skmarkov._core.dynamics.base import Dynamics
from skmarkov._core.observations import Observations
from skmarkov._recursions import Course
from skmarkov._recursions.exponential import exponentials, product_cells
from skmarkov._typing import Array, Draws
from skmarkov.parameters import Distributed, Parameter, ParameterSpace, integer_price
from skmarkov.parameters.effects import Effects, bounded_exp
from skmarkov.parameters.generator import Generator
from skmarkov.thermo import Shift

MAX_STATES = 200
_LEAST_SHAPE = 1 / 3  # below it, the logarithm of a rate that is never seen has too long a tail to sample
_FASTEST = 1e30  # events in a unit of time; a far-flung draw is held there, so that it cannot spoil its batch


class Clock(NamedTuple):
    """Which states (K,) are entered at `exact` times, and each one's `unit` (K,).

    A unit is a short stay that the visits could resolve, as a power of 2.
    """

    exact: Array
    unit: Array

    @classmethod
    def of(cls, shift: Shift, exact: Any, elapsed: Array, codes: Array | None = None) -> "Clock":
        """Read the user's `exact` states, and measure the times between rows, whose states may be known as `codes`."""
        is_exact = _exact_states(shift, exact)
        unit = np.full(shift.n_symbols, _short_span(elapsed) or 1.0)
        if is_exact.all() and codes is not None:  # each state's stays are then seen, however brief
            unit = np.array([_short_span(elapsed[codes == code]) or unit[code] for code in range(len(unit))])
        return cls(is_exact, unit)


def _direct_moves(shift: Shift) -> Array:
    """Tell which moves (K, K) the shift allows."""
    if shift.memory > 1 or shift.n_symbols > MAX_STATES:
        raise ValueError(
            f"In continuous time there are at most {MAX_STATES} states, and each forbidden word is a pair of them. "
            "Set `step` to put time on a grid."
        )
    direct = ~np.eye(shift.n_symbols, dtype=bool)
    for word in shift.forbidden:
        direct[tuple(shift.encode(word))] = False
    return direct


def _exact_states(shift: Shift, exact: Any) -> Array:
    symbols = shift.symbols.tolist()
    if isinstance(exact, str) and exact == "all":
        return np.ones(len(symbols), bool)
    named = [] if exact is None else [exact] if np.ndim(exact) == 0 else list(exact)
    if unknown := [state for state in named if state not in symbols]:
        raise ValueError(
            f"`exact` names {unknown[0]!r}, but the states are {symbols[:20]}. Name some of them, or 'all'."
        )
    return np.array([symbol in named for symbol in symbols])


def _short_span(elapsed: Array) -> float:
    """Return the lower quartile of the positive spans, down to a power of 2; 0 if there is none."""
    spans = elapsed[elapsed > 0]
    return float(2 ** np.floor(np.log2(np.quantile(spans, 0.25)))) if len(spans) else 0.0


def default_rates(shape: Any, unit: Any, dims: tuple[str, ...]) -> Parameter:
    """Return rates whose prior is worth `shape` moves in one `unit` of time. Its light tail keeps every rate finite."""
    rates = Distributed(np.shape(shape), stats.gamma(shape, scale=1 / unit), (0.0, np.inf), dims)
    rates.price = integer_price(np.log2(unit))
    return rates


class ContinuousTime(Dynamics):
    """A chain with the generator ``intensity`` (K, K), at the means of the covariates of `design` if it has any.

    ``transition_effect`` (K, K, P) is then what a unit of each adds to the log rates, from one row until the next.
    Every entry into an exact state has a row, so a move into one has a density, and no other span holds such a move.
    """

    varies = True

    def __init__(self, clock: Clock, design: Any, shift: Shift, learns_start: bool) -> None:
        self.direct = _direct_moves(shift)
        is_reached = np.isfinite(floyd_warshall(self.direct.astype(float)))  # what two visits in a row can show
        super().__init__(Shift.from_adjacency(is_reached, shift.symbols, one_sided=learns_start), 1, learns_start, 1)
        self.clock = clock
        self.design = design
        self._cells = self.graph.source[self.edge], self.graph.symbol[self.edge]
        self._enters = clock.exact[self._cells[1]] & (self._cells[0] != self._cells[1])

    def parameters(self) -> dict[str, Parameter]:
        direct, unit = self.direct, self.clock.unit
        shape = np.maximum(1 / np.maximum(direct.sum(1, keepdims=True), 1), _LEAST_SHAPE) * np.ones(direct.shape)
        rates = default_rates(shape, unit[:, None] if np.ptp(unit) else unit[0], ("context", "next symbol"))
        rates.price += self.clock.exact.all() * np.log(2)  # for whether the states' units differ
        return {"intensity": Generator(direct, rates), **self._effects(direct), **super().parameters()}

    def narrowed(self, space: ParameterSpace) -> dict[str, Parameter]:
        return self._effects(self.direct & (space["intensity"].fixed != 0))

    def _effects(self, is_possible: Array) -> dict[str, Parameter]:
        if self.design is None:
            return {}
        return {"transition_effect": Effects(is_possible, self.design.spread, ("context", "next symbol", "covariate"))}

    def coords(self) -> dict[str, Any]:
        return super().coords() | ({} if self.design is None else {"covariate": self.design.names})

    def at(self, draws: Draws, covariates: Array) -> Draws:
        rates = np.moveaxis(self._rates(draws, covariates[None])[0], -1, 0)
        return draws | {"intensity": rates - np.eye(rates.shape[1]) * rates.sum(2, keepdims=True)}

    def matrix(self, draws: Draws, elapsed: float | None = None) -> Array:
        if elapsed is not None and not 0 <= elapsed < np.inf:
            raise ValueError(f"`elapsed` must be a span of time from 0 on; got {elapsed!r}.")
        return np.moveaxis(exponentials(self._rates(draws), np.array([1 if elapsed is None else elapsed]))[0], -1, 0)

    def _chains(self, draws: Draws) -> tuple[Array, None]:
        """Take the move over a short random span, which has the chain's support and stationary law, and is cheap."""
        rates = np.moveaxis(self._rates(draws)[0], -1, 0)
        rates = rates / np.maximum(rates.sum(2).max(1), 1 / self.clock.unit.max())[:, None, None]
        system = np.eye(rates.shape[1]) * (1 + rates.sum(2, keepdims=True)) - rates
        return np.linalg.inv(system.mT)[:, self.graph.symbol, self.graph.source], None  # transposed, it needs no pivots

    def _rates(self, draws: Draws, covariates: Array | None = None) -> Array:
        """Return the rates (G, K, K, m), with 0 on the diagonal, at each of some covariates (G, P)."""
        rates = np.moveaxis(draws["intensity"] * self.direct, 0, -1)[None]
        if covariates is not None:
            offsets = covariates - self.design.mean
            rates = rates * bounded_exp(np.tensordot(offsets, draws["transition_effect"].transpose(3, 1, 2, 0), 1))
        return np.fmin(rates, _FASTEST / self.clock.unit.min())

    def _rates_of_rows(self, draws: Draws, data: Observations, rows: Array | slice) -> tuple[Array, Array, Array]:
        """Return the distinct rates (G, K, K, m) of some rows, and each row's span and index among them."""
        spans = data.elapsed[rows]  # type: ignore[index]
        if data.covariates is None:
            return self._rates(draws), spans, np.zeros(len(spans), np.intp)
        covariates, which = np.unique(data.covariates[rows], axis=0, return_inverse=True)
        return self._rates(draws, covariates), spans, which

    def _recorded(self, rates: Array, spans: Array, which: Array, edges: Array | None = None) -> Array:
        """Return the weight (T, E, m) of each edge, or (T, 1, m) of the given ones (T,).

        It is that of the paths that enter no exact state, unless at the very end, for which they get a density.
        """
        exact = self.clock.exact
        size = len(exact) + exact.any()  # one more state gathers the paths that do
        lost = np.zeros((len(rates), size, size, rates.shape[3]))
        lost[:, : len(exact), : len(exact)] = rates * ~exact[:, None]
        lost[:, : len(exact), -1] += rates[:, :, exact].sum(2)
        after = np.zeros((len(rates), size, 2 * len(exact), rates.shape[3]))
        after[:, range(len(exact)), range(len(exact))] = 1
        after[:, : len(exact), len(exact) :] = rates
        cells = np.c_[self._cells[0], self._cells[1] + len(exact) * self._enters]
        return product_cells(lost, after, cells, spans, which, edges)

    def course(self, draws: Draws, data: Observations) -> Course | None:
        if data.elapsed is None:
            return None
        is_missing = data.is_missing
        is_forecast = np.append(data.restart[1:], True) | is_missing.all()
        enters_none = is_forecast | np.roll(is_missing, -1)

        def edges(rows: slice) -> Array:
            rates, spans, which = self._rates_of_rows(draws, data, rows)
            laws = self._recorded(rates, spans, which)
            laws[np.ix_(enters_none[rows], self._enters)] = 0
            if self._enters.any() and (ahead := is_forecast[rows] & (spans > 0)).any():
                laws[ahead] = exponentials(rates, spans[ahead], which[ahead])[:, *self._cells]
            return laws

        return Course(edges)

    def log_moves(self, draws: Draws, rows: Observations, edges: Array) -> Array:
        origins, targets = self._cells[0][edges], self._cells[1][edges]
        rates, spans, which = self._rates_of_rows(draws, rows, slice(None))
        with np.errstate(divide="ignore"):
            if self.clock.exact.all():  # a whole history needs no matrix exponential
                jumps = np.where((origins == targets)[:, None], 1.0, rates[which, origins, targets])
                return np.log(jumps) - spans[:, None] * rates.sum(2)[which, origins]
            return np.log(self._recorded(rates, spans, which, edges)[:, 0])

    def estimate(self, flow: Array, first: Array, parameters: Any) -> Draws:
        """Take each change between visits for one move in a usual span, which is near enough to climb from."""
        moves = np.zeros((*self.direct.shape, flow.shape[1]))
        moves[self._cells] = flow
        exposure = (moves.sum(1, keepdims=True) + 1) * 2 * self.clock.unit[:, None, None]
        rates = np.moveaxis((moves + _LEAST_SHAPE) / exposure, -1, 0)
        return {"intensity": rates, **super().estimate(flow, first, parameters)}

    def relabel(self, draws: Draws, order: Array) -> Draws:
        names = [name for name in ("intensity", "transition_effect") if name in draws]
        return super().relabel(draws, order) | {name: draws[name][:, order[:, None], order] for name in names}
