"""How a fit groups the rows: where it explains them badly, and which symbols it should split or give up.

All is measured in nats of the loss, or within one symbol's rows, so no one scale decides.
"""

from collections.abc import Iterator
from itertools import chain, takewhile
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from skmarkov._core.dynamics.clusters import Clustered
from skmarkov._core.model import JointModel
from skmarkov._core.observations import Observations
from skmarkov._draws import take
from skmarkov._hidden.guesses import main_axis, smoothed
from skmarkov._recursions import Recursion, Trellis
from skmarkov._typing import Array, Draws

_WIDTHS = (8, 32, 128, 512)  # of the stretches that are tested for misfit
_ALARM = 5.0  # standard errors
_DIFFUSE = 0.25  # excess variance of the stretches, below which it is the test's own error
_WILD = 20.0  # standard deviations of a row's loss: 5.4 of a normal value
_STEP_INFLATION = 1.17  # of the spread of a sum of steps, since neighbouring steps share a row
_LEAST_ROWS = 8  # of a symbol that may be split
_SLIGHT = 0.1  # of the mean number of rows of a symbol
_VAGUE = 0.25  # the share of a symbol's rows that a second path gives to one other
_STRETCH = 16  # rows that stay together when the data are halved at random
_N_CUTS = 8
_CUT_STEPS = 5
_TWO_SIDES = Trellis.of(np.array([0, 1, 0, 1]), np.array([0, 0, 1, 1]), np.arange(2))


class Removal(NamedTuple):
    """Giving up the symbol `freed` costs some nats, and leaves the guess `without` (n,)."""

    cost: float
    freed: int
    without: Array


class Move(NamedTuple):
    """A `removal`, whose freed symbol then takes one `side` (n,) of the rows of `split`."""

    profit: float
    split: int
    side: Array
    removal: Removal


class Grouping:
    """One path of `symbols` (n,), and of `clusters` (n, 1) if there are any, drawn under the parameters at a point.

    If they are right, each symbol's rows are then independent draws from its law, even where symbols overlap.
    """

    def __init__(self, model: JointModel, point: Array, data: Observations, rng: np.random.Generator) -> None:
        self.model = model
        self.data = data
        self.rng = rng
        self.draws = model.space.constrain(point[None])
        states, other_states = model.recursion(self.draws, data).draw_paths(np.zeros(2, np.intp), rng)[0].T
        self.symbols = model.symbol[states]
        self._other_symbols = model.symbol[other_states]
        self.windows = model.window[states]
        self.clusters = model.dynamics.cluster[states, None] if isinstance(model.dynamics, Clustered) else None
        self.surprise = self._own_losses(self.draws)[:, 0]

    @property
    def has_vague_symbol(self) -> bool:
        """Whether some symbol has hardly any rows, or shares many with one other, as a wasted symbol does."""
        pairs = self._pairs(self.symbols, self._other_symbols)
        counts = pairs.sum(1)
        np.fill_diagonal(pairs, 0)
        return bool(np.any((counts < max(_LEAST_ROWS, _SLIGHT * counts.mean())) | (pairs.max(1) > _VAGUE * counts)))

    def _pairs(self, first: Array, second: Array) -> Array:
        """Count (K, K) the pairs of symbols."""
        size = self.model.n_symbols
        return np.bincount(size * first + second, minlength=size**2).reshape(size, size)

    def _own_losses(self, draws: Draws) -> Array:
        """Return each row's loss (n, m) under its own window."""
        losses = self.model.losses(draws, self.data.usable)
        step = 1 + 2**16 // len(self.model.dynamics.windows)
        blocks = (slice(begin, begin + step) for begin in range(0, len(self.windows), step))
        return self.model.beta * np.vstack([losses(at)[np.arange(len(own := self.windows[at])), own] for at in blocks])

    def _standardised(self, column: Array) -> Array:
        """Give a column (n,) mean 0 and variance 1 within each symbol; NaN becomes 0."""
        is_seen = np.isfinite(column)
        counts = np.maximum(np.bincount(self.symbols, is_seen), 1)
        column = np.where(is_seen, column, 0)
        offsets = is_seen * (column - (np.bincount(self.symbols, column) / counts)[self.symbols])
        spreads = np.sqrt(np.bincount(self.symbols, offsets**2) / counts)
        is_varied = spreads > 1e-12 * np.bincount(self.symbols, abs(column)) / counts  # by more than rounding
        return offsets / np.where(is_varied, spreads, np.inf)[self.symbols]

    def misfits(self, is_label: Array) -> Array:
        """Return a row of each stretch that is unlike the other rows of its symbols, the worst first."""
        values = self.data.usable[:, 0, : len(is_label)]
        surprise = self._standardised(np.where(np.isnan(values).all(1), np.nan, self.surprise))
        independent = np.flatnonzero(~is_label & (self.model.loss.n_lags == 0))
        rows = [np.flatnonzero(surprise > _WILD)]
        scores = [surprise[rows[0]]]
        for column in chain([surprise], (self._standardised(values[:, d]) for d in independent)):
            steps = np.where(column * np.roll(column, 1) == 0, np.nan, np.sqrt(abs(column - np.roll(column, 1))))
            for series in column, self._standardised(steps) / _STEP_INFLATION:
                for middles, errors in _scan(series):
                    rows.append(middles)
                    scores.append(errors)
        return np.concatenate(rows)[np.argsort(-np.concatenate(scores))]

    def removals(self, count: int) -> tuple[Array, Array]:
        """Return the `count` symbols that look least needed, and guesses (n, count) that pass their visits on."""
        size = self.model.n_symbols
        begins = np.flatnonzero(self.data.restart | (np.diff(self.symbols, prepend=-1) != 0))
        owners = self.symbols[begins]
        losses = self.model.losses(self.draws, self.data.usable, self.data.known)(slice(None))[..., 0]
        of_windows = np.add.reduceat(np.minimum(losses, 1e100), begins)
        last = self.model.dynamics.windows[:, -1]
        of_visits = np.transpose([of_windows[:, last == k].min(1, initial=1e100) for k in range(size)])
        is_own = owners[:, None] == np.arange(size)
        of_others = np.where(is_own, np.inf, of_visits)
        moves = 0.5 + self._pairs(self.symbols[:-1], self.symbols[1:])
        of_moves = -np.log(moves / moves.sum(1, keepdims=True))
        of_joins = of_moves[np.roll(owners, 1)] + of_moves.T[np.roll(owners, -1)]
        heirs = (of_others + of_joins).argmin(1).repeat(np.diff(begins, append=len(self.symbols)))
        removed = np.argsort(np.bincount(owners, of_others.min(1) - of_visits[is_own], size))[:count]
        return removed, np.where(self.symbols[:, None] == removed, heirs[:, None], self.symbols[:, None])

    def splits(self, points: Array) -> tuple[Array, Array]:
        """Cut every symbol's rows in two, in several ways: return the gains (K, cuts) in nats, and the sides (n, cuts).

        Each cut starts a chain of two states on that symbol's rows alone, which takes a few EM steps.
        """
        size = self.model.n_symbols
        members = {k: np.flatnonzero(self.symbols == k) for k in range(size)}
        members = {k: rows for k, rows in members.items() if len(rows) >= _LEAST_ROWS}
        is_own = self.symbols[:, None, None] == np.arange(size)[:, None]
        halves = self.rng.random((len(points) // _STRETCH + 1, 2 * _N_CUTS)) < 0.5
        halves[:, 0] = True
        of_halves = self._own_losses(self._fitted(is_own * halves.repeat(_STRETCH, axis=0)[: len(points), None] * 1.0))
        whole = of_halves[:, 0]
        sides = np.zeros((len(points), _N_CUTS))
        for rows in members.values():
            sides[rows] = _cuts(points, rows, whole[rows], of_halves[rows, 1:] - whole[rows, None])
        gains = np.full((size, _N_CUTS), -np.inf)
        for _ in range(_CUT_STEPS):
            losses = self._own_losses(self._fitted(is_own * np.hstack([1 - sides, sides])[:, None]))
            for k, rows in members.items():
                begins_visit = self.data.restart[rows] | (np.diff(rows, prepend=-2) > 1)
                evidence, sides[rows] = _two_states(losses[rows].reshape(-1, 2, _N_CUTS), sides[rows], begins_visit)
                gains[k] = evidence + whole[rows].sum()
        return np.fmax(gains, -np.inf), sides > 0.5

    def blind_exchanges(self, points: Array) -> Array:
        """Return guesses (n, m) that use the least needed symbol to split each other one, by value and by loss."""
        (freed,), without = self.removals(1)
        guesses = [without[:, 0]]
        for split in np.unique(without):
            rows = np.flatnonzero(without == split)
            for side in main_axis(points[rows]) > 0, smoothed(_ranks(self.surprise[rows]), 8) > 0:
                guesses.append(without[:, 0].copy())
                guesses[-1][rows[side]] = freed
        return np.transpose(guesses[1:])

    def after(self, moves: list[Move], count: int) -> Array:
        """Return up to `count` guesses (n, m): after all moves that profit and agree, and after each of the first."""
        together = self.symbols
        touched: set[int] = set()
        for move in takewhile(lambda move: move.profit > 0, moves):
            _, freed, without = move.removal
            if touched.isdisjoint([move.split, freed, *np.unique(without[self.symbols == freed])]):
                guess = self._after(move)
                together = np.where(guess != self.symbols, guess, together)
                touched |= {move.split, freed}
        guesses = [together] * (len(touched) > 2) + [self._after(move) for move in moves[:count]]
        return np.transpose(guesses[:count])

    def _after(self, move: Move) -> Array:
        return np.where((self.symbols == move.split) & move.side, move.removal.freed, move.removal.without)

    def _fitted(self, weights: Array) -> Draws:
        """Return the parameters with the loss's fitted to each of the weightings (n, K, m)."""
        space = self.model.space
        estimate = self.model.loss.estimate(self.data.usable, weights, None)
        admitted = {name: space[name].constrain(space[name].unconstrain(estimate[name])) for name in estimate}
        return take(self.draws, [0] * weights.shape[2]) | admitted


def _scan(series: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the middles of the stretches in which a standardised series strays from 0, and by how many errors."""
    tame = np.clip(series, -3, 3)
    sums = np.cumsum(tame - tame.mean())
    for width in _WIDTHS:
        ends = sums[:: width // 2]
        errors = abs(ends[2:] - ends[:-2]) / np.sqrt(width)
        is_diffuse = np.sum(errors**2 - 1) > max(_ALARM * np.sqrt(3 * len(errors)), _DIFFUSE * len(errors))
        alarm = max(_ALARM, 1.5 + np.sqrt(2 * np.log1p(len(errors))))  # well past the greatest by chance
        stretches = np.flatnonzero(errors > (_ALARM / 2 if is_diffuse else alarm))
        yield (stretches + 1) * (width // 2), errors[stretches]


def _cuts(points: Array, rows: Array, surprise: Array, scores: Array) -> Array:
    """Cut some rows in two: (len(rows), cuts) of Booleans.

    `scores` (len(rows), m) is how their losses change when the parameters are fitted to random halves of the data.
    Rows of one regime change together, whatever the loss.
    """
    own = points[rows]
    scores = np.nan_to_num(scores, posinf=0, neginf=0)
    scores = np.tanh(scores / (3 * abs(scores).mean() + 1e-300))
    visit = np.cumsum(np.diff(rows, prepend=rows[0]) > 1)
    before = rows[np.searchsorted(visit, visit)] - 1
    after = (rows[np.searchsorted(visit, visit, side="right") - 1] + 1) % len(points)
    clouds = [own, np.hstack([points[before], points[after]]), *(smoothed(scores, width) for width in (3, 10, 30))]
    rank = _ranks(surprise)
    unrest = _ranks(np.linalg.norm(own - np.roll(own, 1, axis=0), axis=1))
    traits = smoothed(np.c_[rank, unrest, _ranks(main_axis(own))], 20)
    oddest = np.unravel_index(abs(traits).argmax(), traits.shape)
    is_odd = traits[:, oddest[1]] * np.sign(traits[oddest]) >= 0.7 * abs(traits[oddest])
    return np.transpose([*(main_axis(cloud) > 0 for cloud in clouds), is_odd, smoothed(rank, 8) > 0, rank > 0.47])


def _ranks(values: Array) -> Array:
    """Return ranks (n,) scaled to lie between -1/2 and 1/2."""
    return (rankdata(values) - 0.5) / len(values) - 0.5


def _two_states(losses: Array, sides: Array, restart: Array) -> tuple[Array, Array]:
    """Take an E step for chains that move as `sides` (n, m) do: return their log evidence (m,) and new sides."""
    laws = np.stack([1 - sides, sides], axis=1)
    later = np.flatnonzero(~restart)
    moves = 1 + np.einsum("tim,tjm->jim", laws[later - 1], laws[later])
    start = 1 + laws[restart].sum(0)
    probability = (moves / moves.sum(0)).reshape(4, -1)
    recursion = Recursion(_TWO_SIDES, probability, start / start.sum(0), losses.__getitem__, restart, 1.0)
    evidence = np.zeros(sides.shape[1])
    for block, smoothed_laws in recursion.backward():
        evidence += block.total
        laws[block.rows] = smoothed_laws
    return evidence, laws[:, 1]
