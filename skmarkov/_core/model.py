"""A family of measures joined to a loss: the partition function, and expectations at given parameters."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from scipy.sparse import csr_array

from skmarkov._core.dynamics import Dynamics
from skmarkov._core.observations import Observations
from skmarkov._core.seen import SeenMoves, seen_edges, set_aside_seen
from skmarkov._core.seen_types import SeenTypes
from skmarkov._draws import n_draws, take
from skmarkov._recursions import Recursion
from skmarkov._recursions.simd import WIDTH
from skmarkov._typing import Array, Draws
from skmarkov.losses import Loss
from skmarkov.parameters import ParameterSpace

LANES = 128  # draws that go through the recursion together
_PARALLEL_WORK = 3e7  # edge updates below which handing out the work costs more than it saves


class Expectations(NamedTuple):
    """log Z (m,), and the smoothed `weights` (n, groups, m), use of edges (E, m) and first states (S, m)."""

    log_partition: Array
    weights: Array
    flow: Array
    first: Array


def summing(group: Array, n_groups: int) -> Callable[[Array], Array]:
    """Return the function that adds up laws (T, S, ...) within the `group` (S,) of each state."""
    if np.array_equal(group, np.arange(n_groups)):
        return lambda laws: laws
    members = csr_array((np.ones(len(group)), (group, np.arange(len(group)))), (n_groups, len(group)))

    def add_up(laws: Array) -> Array:
        sums = members @ laws.swapaxes(0, 1).reshape(len(group), -1)
        return sums.reshape(n_groups, len(laws), *laws.shape[2:]).swapaxes(0, 1)

    return add_up


@dataclass(frozen=True)
class JointModel:
    """Z(θ) = ∫ exp(-beta * total loss) dμ_θ, where `dynamics` gives μ_θ and `space` charts θ.

    Paths that use a `barred` symbol are left out.
    """

    dynamics: Dynamics
    loss: Loss
    beta: float
    space: ParameterSpace
    n_jobs: int | None = None
    barred: tuple[int, ...] = ()

    @property
    def n_symbols(self) -> int:
        return self.dynamics.shift.n_symbols

    @property
    def symbol(self) -> Array:
        """The current symbol (S,) of each state."""
        return self.dynamics.states[:, -1]

    @property
    def window(self) -> Array:
        """The window (S,) that each state shows to the loss."""
        return self.dynamics.trellis.window

    @property
    def has_symbol_parameters(self) -> bool:
        """Whether the loss has free parameters for each symbol."""
        return any(parameter.size and parameter.dims[:1] == ("symbol",) for parameter in self.space.values())

    @property
    def centre(self) -> Draws:
        """One draw from the middle of the prior, under which every move that can be possible is."""
        return self.space.constrain(np.zeros((1, self.space.size)))

    def losses(self, draws: Draws, rows: Array, known: Array | None = None) -> Callable[[slice], Array]:
        """Return the function from a slice of `rows` to their losses (T, W, m), infinite against a `known` symbol."""
        evaluate, count = self.loss.evaluator(draws), n_draws(draws)
        barred = np.isin(self.dynamics.windows[:, -1], self.barred) if self.barred else None

        def of_slice(where: slice) -> Array:
            losses = evaluate(rows[where])
            losses = np.ascontiguousarray(losses) if losses.shape[2] == count else losses.repeat(count, axis=2)
            if known is not None:
                losses[(known[where, None] >= 0) & (known[where, None] != self.dynamics.windows[:, -1])] = np.inf
            if barred is not None:
                losses[:, barred] = np.inf
            return losses

        return of_slice

    def recursion(self, draws: Draws, data: Observations, entry: Array | None = None) -> Recursion:
        """Return the recursion of some draws over the data."""
        losses = self.losses(draws, data.usable, data.known)
        laws, course = self.dynamics.laws(draws), self.dynamics.course(draws, data)
        return Recursion(self.dynamics.trellis, *laws, losses, data.restart, self.beta, entry, course)

    def batches(self, count: int, data: Observations) -> Iterator[slice]:
        """Split `count` draws into batches that suit the recursion: wider for short data, narrower for large graphs."""
        width = min(max(LANES, 2**15 // (len(data.restart) * len(self.symbol))), 2**16 // len(self.dynamics.edge))
        if self._is_large(count, data):  # several batches, to share among workers
            width = min(width, max(count // 8 + WIDTH, 2 * WIDTH))
        width = max(width // WIDTH, 1) * WIDTH
        return (slice(begin, begin + width) for begin in range(0, count, width))

    def _is_large(self, count: int, data: Observations) -> bool:
        return count * len(data.restart) * len(self.dynamics.edge) >= _PARALLEL_WORK

    def partition_function(self, data: Observations) -> Callable[[Draws], Array]:
        """Return the function from draws to their log Z (m,) on the data."""
        data, seen = set_aside_seen(self.dynamics, data) if self.loss.is_noiseless else (data, None)
        # Backends share arguments by identity, so Dask's `scatter=[X]` needs X itself among them.
        values = data.usable if data.values is None else data.values
        shared = seen, values, np.flatnonzero(data.restart), data.known, data.covariates, data.elapsed

        def log_partition(draws: Draws) -> Array:
            count = n_draws(draws)
            if count % WIDTH > 2:  # a whole vector of draws costs less than three single ones
                draws = take(draws, np.arange(count + -count % WIDTH) % count)
            batches = [take(draws, where) for where in self.batches(n_draws(draws), data)]
            if len(batches) == 1 or not self._is_large(count, data) or effective_n_jobs(self.n_jobs) == 1:
                return np.concatenate([self._log_partition(batch, *shared) for batch in batches])[:count]
            tasks = (delayed(self._log_partition)(batch, *shared) for batch in batches)
            return np.concatenate(Parallel(self.n_jobs, prefer="threads")(tasks))[:count]

        return log_partition

    def log_posterior(self, data: Observations) -> Callable[[Array], Array]:
        """Return the function from coordinates (m, d) to the log of Z times their prior density."""
        log_partition = self.partition_function(data)

        def log_density(points: Array) -> Array:
            with np.errstate(all="ignore"):  # a far-flung proposal may overflow, and then has no weight
                values = log_partition(self.space.constrain(points)) + self.space.log_density(points)
            return np.where(values < np.inf, values, -np.inf)

        return log_density

    def _log_partition(
        self,
        draws: Draws,
        seen: SeenMoves | SeenTypes | None,
        values: Array,
        begins: Array,
        known: Array | None,
        covariates: Array | None,
        elapsed: Array | None,
    ) -> Array:
        rows = values.reshape(len(values), -1, values.shape[-1])
        restart = np.zeros(len(values), bool)
        restart[begins] = True
        recursion = self.recursion(draws, Observations(rows, rows, restart, known, None, covariates, elapsed))
        return recursion.log_partition() + (0.0 if seen is None else seen.total(draws, recursion.log_chain[0]))

    def impossible_moves(self, data: Observations) -> Array:
        """Where the symbols themselves are seen, return the rows that complete a word which no parameter allows."""
        if not self.loss.is_noiseless:
            return np.empty(0, np.intp)
        rows, edges = seen_edges(self.dynamics, data)
        is_never = self.dynamics.edge_probability(self.centre)[0] == 0
        rows = rows[(edges < 0) | is_never[edges]]
        return rows[np.diff(rows, prepend=-self.dynamics.order) >= self.dynamics.order]  # a short word shows repeatedly

    def subsample(self, data: Observations, size: int) -> Observations:
        """Return about `size` rows, or all of them if the seams between the stretches would be impossible."""
        sample = data.subsample(size)
        is_possible = sample is data or np.isfinite(self.log_posterior(sample)(np.zeros((1, self.space.size)))[0])
        return sample if is_possible else data

    def expectations(self, recursion: Recursion, by_window: bool = False, by_step: bool = False) -> Expectations:
        """Smooth, with weights for each symbol or each window. `by_step` puts an axis of rows on `flow` and `first`."""
        group = self.window if by_window else self.symbol
        n_groups = len(self.dynamics.windows) if by_window else self.n_symbols
        add_up = summing(group, n_groups)
        n_rows = len(recursion.restart)
        total = np.zeros(recursion.entry.shape[1])
        weights = np.empty((n_rows, n_groups, len(total)))
        flow, first = (np.zeros((n_rows,) * by_step + law.shape) for law in recursion.chain)
        for block, smoothed in recursion.backward(flow):
            weights[block.rows] = add_up(smoothed)
            total += block.total
            begins = np.flatnonzero(recursion.restart[block.rows])
            if by_step:
                first[block.rows][begins] = smoothed[begins]
            else:
                first += smoothed[begins].sum(0)
        return Expectations(total, weights, flow, first)

    def relabel(self, draws: Draws, order: Array) -> Draws:
        """Return the same models with new symbol k in place of old symbol ``order[k]``."""
        own = {name: draws[name][:, order] for name in self.space if self.space[name].dims[:1] == ("symbol",)}
        return draws | self.dynamics.relabel(draws, order) | own
