"""Markov chains that draw a hidden path given the parameters, and then the parameters given the path."""

from typing import NamedTuple

import numpy as np

from skmarkov._draws import joined, n_draws, take
from skmarkov._hidden.completion import Completion, Paths
from skmarkov._hidden.labelling import Labelling
from skmarkov._typing import Array, Draws
from skmarkov.inference.blocks import Blocks

_OVERHEAD = 20_000  # the losses that take as long as the interpreter does for one move
_MOST_MOVES = 5


class Trace(NamedTuple):
    """Draws from m chains, sweep after sweep, with the coordinates (N, d) of those that are not conjugate.

    `use` (N, W + 1) holds the rows behind each term of the data.
    """

    draws: Draws
    points: Array
    log_partition: Array
    use: Array

    @classmethod
    def of(cls, parts: list["Trace"]) -> "Trace":
        draws, *arrays = zip(*parts, strict=True)
        return cls(joined(draws), *map(np.concatenate, arrays))

    @property
    def size(self) -> int:
        return len(self.points)

    def take(self, index: Array | slice) -> "Trace":
        return Trace(take(self.draws, index), self.points[index], self.log_partition[index], self.use[index])

    def batches(self, size: int) -> list["Trace"]:
        return [self.take(slice(begin, begin + size)) for begin in range(0, self.size, size)]


class Chains:
    """One chain from each of some `draws`. The moves are shaped for the first."""

    def __init__(self, completion: Completion, draws: Draws) -> None:
        self.completion = completion
        self.rng = completion.rng
        self.count = n_draws(draws)
        self.place(draws, completion.coordinates(draws))
        self.blocks = None
        if completion.rest.size:
            terms, use = completion.expected_terms(take(draws, [0]))
            self.blocks = Blocks(completion.rest, completion.generic_terms(), terms, self.points[0], use, self.rng)
        width = len(completion.model.dynamics.windows) * self.count
        cost_ratio = len(completion.rows) / (completion.n_reduced_rows(self.count) + _OVERHEAD / width)
        n_stages = 1 if self.blocks is None else len(self.blocks.stages)
        self.n_moves = -(-int(np.clip(cost_ratio / 2, 2, _MOST_MOVES)) // n_stages)

    def place(self, draws: Draws, points: Array) -> None:
        """Put the chains at these draws, whose other parameters than the conjugate ones lie at `points`."""
        self.points = points
        self.probabilities = {name: draws[name] for name in self.completion.priors}

    @property
    def draws(self) -> Draws:
        """Where the chains are."""
        return self.completion.joined(self.points, self.probabilities)

    def sweep(self, adapts: bool = False) -> Trace:
        """Move every chain once, and return where they were."""
        completion, draws = self.completion, self.draws
        paths = completion.draw_paths(draws)
        visited = Trace(draws, self.points, paths.log_partition, completion.use(paths))
        self._draw_probabilities(draws, paths)
        if self.blocks is not None:
            with np.errstate(all="ignore"):  # a far-flung candidate may overflow, and is then refused
                self.points = self.blocks.move(self.points, completion.terms(paths), visited.use, self.n_moves, adapts)
        return visited

    def _draw_probabilities(self, draws: Draws, paths: Paths) -> None:
        """Draw them from their counts. A stationary start makes that a proposal, for the transitions."""
        completion = self.completion
        self.probabilities = completion.draw_probabilities(completion.counts(paths))
        if completion.has_stationary_start:
            gains = completion.log_start(draws | self.probabilities, paths) - completion.log_start(draws, paths)
            is_refused = gains < -self.rng.standard_exponential(self.count)
            self.probabilities["transition"][is_refused] = draws["transition"][is_refused]

    def symbol_use(self, trace: Trace) -> Array:
        """Return the number of rows (N, K) that each symbol had."""
        model = self.completion.model
        return trace.use[:, :-1] @ np.eye(model.n_symbols)[model.dynamics.windows[:, -1]]

    def aligned(self, trace: Trace, labelling: Labelling) -> Trace:
        """Return the trace in one labelling."""
        dynamics = self.completion.model.dynamics
        orders = labelling.orders(trace.draws, self.rng)
        windows = dynamics.shift.index(orders[:, dynamics.windows].reshape(-1, dynamics.windows.shape[1]))
        use = np.c_[np.take_along_axis(trace.use, windows.reshape(len(orders), -1), axis=1), trace.use[:, -1]]
        return Trace(*self._relabelled(trace.draws, trace.points, labelling, orders), trace.log_partition, use)

    def align(self, labelling: Labelling) -> None:
        """Move every chain to one labelling, where the guides of the blocks fit it."""
        draws = self.draws
        self.place(*self._relabelled(draws, self.points, labelling, labelling.orders(draws, self.rng)))

    def _relabelled(self, draws: Draws, points: Array, labelling: Labelling, orders: Array) -> tuple[Draws, Array]:
        """Relabel draws, and their coordinates too.

        Values can hide their coordinates, as an angle or a scale at its floor does. So where a probe shows that the
        relabelling only shuffles a parameter's coordinates, we shuffle them.
        """
        completion = self.completion
        if np.all(orders == labelling.identity):
            return draws, points
        draws = labelling.relabel(draws, orders)
        moved = completion.coordinates(draws)
        distinct, which = np.unique(orders, axis=0, return_inverse=True)
        probe = completion.coordinates(completion.joined(self.rng.uniform(-0.3, 0.3, (1, points.shape[1])), {}))
        probes = completion.joined(probe.repeat(len(distinct), 0), {})
        images = completion.coordinates(labelling.relabel(probes, distinct))
        for where in completion.rest.slices.values():
            sources = np.argsort(probe[0, where])[images[:, where].argsort().argsort()]
            if np.allclose(probe[0, where][sources], images[:, where], rtol=0, atol=1e-5):
                moved[:, where] = np.take_along_axis(points[:, where], sources[which.ravel()], axis=1)
        return draws, moved
