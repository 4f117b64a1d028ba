"""The relabellings that change nothing."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
from scipy.special import softmax

from skmarkov._core.dynamics.clusters import Clustered
from skmarkov._core.model import JointModel
from skmarkov._core.observations import Observations
from skmarkov._draws import n_draws
from skmarkov._hidden.echoes import BASES, Echoes, may_echo
from skmarkov._hidden.groups import ClusterGroup, Group, admits, agree, classes_of, swap
from skmarkov._typing import Array, Draws
from skmarkov.parameters import Circular, Simplex
from skmarkov.posterior import CircularMarginal

_MAX_COSETS = 200


class Symmetry:
    """The relabellings of a model's `symbols` and, if it has any, of its `clusters`.

    An order lists the K old symbols, and then K plus each old cluster.
    """

    def __init__(self, model: JointModel, data: Observations) -> None:
        self.model = model
        self.symbols = SymbolGroup(model, data)
        self.clusters = ClusterGroup(model.space) if isinstance(model.dynamics, Clustered) else None
        self.classes = self.symbols.classes
        self.is_full = self.symbols.is_full
        self.log_count = self.symbols.log_count + (self.clusters.log_count if self.clusters else 0.0)
        self.identity = np.arange(model.n_symbols + (len(self.clusters.cosets[0]) if self.clusters else 0))

    def aligner(self, nearby: Draws) -> Callable[[Draws], Array]:
        """Return the function that gives each draw's order nearest to a mode, from draws `nearby` it."""
        of_symbols = self.symbols.aligner(nearby)
        if self.clusters is None:
            return of_symbols
        of_clusters = self.clusters.aligner(nearby)

        def orders(draws: Draws) -> Array:
            symbols = of_symbols(draws)
            return np.c_[symbols, self.model.n_symbols + of_clusters(self.symbols.relabel(draws, symbols))]

        return orders

    def relabel(self, draws: Draws, orders: Array) -> Draws:
        """Apply each draw's own order."""
        size = self.model.n_symbols
        draws = self.symbols.relabel(draws, orders[:, :size])
        return self.clusters.relabel(draws, orders[:, size:] - size) if self.clusters else draws

    def sort(self, draws: Draws, weights: Array) -> Draws:
        """Relabel all draws alike, so that the symbols' means rise and the clusters' shares fall."""
        draws = self.symbols.sort(draws, weights)
        return self.clusters.sort(draws, weights) if self.clusters else draws


class SymbolGroup(Group):
    """The group of relabellings that keep the shift, the known symbols, the prior, the fixed values and the loss.

    Its members are found by trying them on random parameters, so it serves the user's losses and potentials too.
    Its `cosets` are such as a ring's turns.
    """

    def __init__(self, model: JointModel, data: Observations) -> None:
        self.model = model
        self._rows = _varied(data.usable)
        self._known = np.arange(model.n_symbols if model.loss.observes_symbols else 0)
        if data.known is not None:
            self._known = np.union1d(self._known, data.known[data.known >= 0])
        self._probe = model.space.sample(3, random_state=0)
        self._probed = self._measure(self._probe)
        self._echoes: Echoes | None = None
        self.classes, self.cosets = self._group()
        for base in BASES:
            if not self.is_full and len(self._known) < model.n_symbols - 1 and may_echo(model):
                self._try(Echoes(model, self._effects, base))

    def _try(self, echoes: Echoes) -> None:
        """Adopt this way to relabel the parameters, if the group is larger under it."""
        before = self._echoes, self.classes, self.cosets
        log_count = self.log_count
        self._echoes = echoes
        self.classes, self.cosets = self._group()
        if self.log_count <= log_count:
            self._echoes, self.classes, self.cosets = before

    def _group(self) -> tuple[list[Array], list[Array]]:
        """Return the classes and the cosets."""
        size = self.model.n_symbols
        identity = np.arange(size)
        generators = [swap(size, 0, size - 1), np.roll(identity, 1)][: size - 1]  # of every shuffle
        if all(map(self._keeps, generators)):
            return [identity], [identity]
        colours = self._colours()

        def are_alike(first: int, second: int) -> bool:
            order = swap(size, first, second)
            return agree(colours[second, order], colours[first]) and self._keeps(order)

        classes = classes_of(size, are_alike)
        candidates = islice(_candidates([], colours, classes), 1, _MAX_COSETS)
        return classes, [identity, *filter(self._keeps, candidates)]

    def _measure(self, draws: Draws) -> tuple[Array, Array, Array]:
        """Return the draws' log prior, edge probabilities and losses."""
        model = self.model
        losses = model.losses(draws, self._rows)(slice(None))
        return model.space.log_density(model.space.unconstrain(draws)), model.dynamics.edge_probability(draws), losses

    def _images(self, order: Array) -> tuple[Array, Array]:
        """Return the old edge and the old window in the place of each new one; -1 for a forbidden word."""
        dynamics = self.model.dynamics
        return dynamics.shift.index(order[dynamics.edge_words]), dynamics.shift.index(order[dynamics.windows])

    def _effects(self, draws: Draws, order: Array) -> Array:
        """Return the numbers (m, F), made finite, that the draws must give once they are relabelled."""
        edges, windows = self._images(order)
        _, probability, losses = self._measure(draws)
        return np.arcsinh(
            np.nan_to_num(np.c_[probability[:, edges], losses[:, windows].reshape(-1, len(probability)).T])
        )

    def _relabelled(self, draws: Draws, order: Array) -> Draws:
        return (self._echoes or self.model).relabel(draws, order)

    def _keeps(self, order: Array) -> bool:
        edges, windows = self._images(order)
        if np.any(order[self._known] != self._known) or edges.min() < 0 or windows.min() < 0:
            return False
        moved = self._relabelled(self._probe, order)
        if not admits(self.model.space, moved):
            return False
        prior, probability, losses = self._probed
        return all(map(agree, self._measure(moved), (prior, probability[:, edges], losses[:, windows])))

    def _colours(self) -> Array:
        """Return a number for each pair of symbols (K, K) that every symmetry keeps, from the prior's centre."""
        dynamics, size = self.model.dynamics, self.model.n_symbols
        _, probability, losses = self._measure(self.model.centre)
        colours: Array = np.diag(np.bincount(dynamics.windows[:, -1], np.arctan(losses[..., 0]).sum(0), size))
        np.add.at(colours, tuple(dynamics.edge_words[:, -2:].T), probability[0])
        colours[self._known, self._known] += 100 * np.pi * (1 + self._known)
        return colours

    def _traits(self, draws: Draws, weights: Array | None = None) -> Array:
        words = self.model.dynamics.edge_words
        traits = self._parameter_traits(draws, weights) if self._echoes is None else self._loss_traits(draws)
        probability = self.model.dynamics.edge_probability(draws)
        ends_in = words[:, -1, None] == np.arange(self.model.n_symbols)
        staying = ends_in & (words[:, -1] == words[:, -2])[:, None]
        return np.dstack([*traits, probability @ staying, probability @ ends_in])

    def _parameter_traits(self, draws: Draws, weights: Array | None) -> Iterator[Array]:
        """Yield each symbol's own parameters: first those that range over all numbers, as a location does."""
        space = self.model.space
        names = [name for name in space if space[name].dims[:1] == ("symbol",)]
        for name in sorted(names, key=lambda name: getattr(space[name], "domain", None) != (-np.inf, np.inf)):
            parameter = space[name]
            values = draws[name]
            if isinstance(parameter, Circular) and weights is None:
                angles = 2 * np.pi * values / parameter.period
                values = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
            elif isinstance(parameter, Circular):
                values = CircularMarginal(values, weights, parameter.centre, parameter.period).values
            values = values.reshape(n_draws(draws), self.model.n_symbols, -1)
            if isinstance(parameter, Simplex):  # so that symbols sort by their mean label
                yield values @ np.arange(values.shape[2])[:, None]
            yield values

    def _loss_traits(self, draws: Draws) -> Iterator[Array]:
        """Yield the mean of the first column where each symbol fits, and its losses on a few rows."""
        last = self.model.dynamics.windows[:, -1]
        of_windows = np.minimum(self.model.losses(draws, self._rows)(slice(None)), 1e100)
        losses = np.stack([of_windows[:, last == k].min(1, initial=1e100).T for k in range(self.model.n_symbols)], 1)
        yield softmax(-losses, axis=2) @ np.nan_to_num(self._rows[:, 0, :1])
        yield losses[..., :: 1 + len(self._rows) // 8]


def _candidates(begun: list[int], colours: Array, classes: list[Array]) -> Iterator[Array]:
    """Yield, the identity first, the orders that keep the colours and do not shuffle within a class."""
    k = len(begun)
    if k == len(colours):
        yield np.array(begun)
        return
    members = next(members for members in classes if k in members)
    rank = members.tolist().index(k)
    for other in classes:
        if len(other) == len(members) and other[rank] not in begun and (not rank or begun[members[0]] == other[0]):
            order = [*begun, other[rank]]
            if all(agree(side[order[k], order], side[k, : k + 1]) for side in (colours, colours.T)):
                yield from _candidates(order, colours, classes)


def _varied(rows: Array) -> Array:
    """Return rows from all over the data, and each column's extremes: a loss may tell symbols apart on a few only."""
    values = rows[:, 0]
    extremes = [np.argmax(values == pick.reduce(values), axis=0) for pick in (np.fmin, np.fmax)]
    used = np.flatnonzero(~np.isnan(values).all(1))
    return rows[np.union1d(extremes, used[np.linspace(0, len(used) - 1, 50).astype(np.intp)])]
