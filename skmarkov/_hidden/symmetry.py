"""The relabellings of the symbols that change nothing, and the choice of one labelling for each draw."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import gammaln, softmax

from skmarkov._draws import n_draws, take
from skmarkov._hidden.echoes import BASES, Echoes, may_echo
from skmarkov._hidden.model import HiddenModel
from skmarkov._hidden.observations import Observations
from skmarkov._typing import Array, Draws
from skmarkov.parameters import Circular, Simplex
from skmarkov.posterior import CircularMarginal

_MAX_COSETS = 200


class Symmetry:
    """The group of relabellings that keep the shift, the known symbols, the prior, the fixed values and the loss.

    Its members are found by trying them on random parameters, so it serves the user's losses and potentials too. Each
    is any shuffle within `classes` of interchangeable symbols, followed by one of `cosets`, such as a ring's turns.
    """

    def __init__(self, model: HiddenModel, data: Observations) -> None:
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
        generators = [_swap(size, 0, size - 1), np.roll(identity, 1)][: size - 1]  # of every shuffle
        if all(map(self._keeps, generators)):
            return [identity], [identity]
        groups: list[list[int]] = []
        colours = self._colours()
        for k in range(size):
            swaps = ((members, _swap(size, members[0], k)) for members in groups)
            homes = (at for at, swap in swaps if _agree(colours[k, swap], colours[at[0]]) and self._keeps(swap))
            groups.append([k]) if (home := next(homes, None)) is None else home.append(k)
        classes = [np.array(members) for members in groups]
        candidates = islice(_candidates([], colours, classes), 1, _MAX_COSETS)
        return classes, [identity, *filter(self._keeps, candidates)]

    @property
    def is_full(self) -> bool:
        """Whether all symbols are interchangeable."""
        return len(self.classes) == 1

    @property
    def log_count(self) -> float:
        """The log of the number of relabellings."""
        return float(np.log(len(self.cosets)) + sum(gammaln(len(members) + 1) for members in self.classes))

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
        space = self.model.space
        edges, windows = self._images(order)
        if np.any(order[self._known] != self._known) or edges.min() < 0 or windows.min() < 0:
            return False
        moved = self._relabelled(self._probe, order)
        admitted = space.constrain(space.unconstrain(moved))
        if not all(_agree(admitted[name], moved[name]) for name in moved):
            return False
        prior, probability, losses = self._probed
        return all(map(_agree, self._measure(moved), (prior, probability[:, edges], losses[:, windows])))

    def _colours(self) -> Array:
        """Return a number for each pair of symbols (K, K) that every symmetry keeps, from the prior's centre."""
        dynamics, size = self.model.dynamics, self.model.n_symbols
        _, probability, losses = self._measure(self.model.centre)
        colours: Array = np.diag(np.bincount(dynamics.windows[:, -1], np.arctan(losses[..., 0]).sum(0), size))
        np.add.at(colours, tuple(dynamics.edge_words[:, -2:].T), probability[0])
        colours[self._known, self._known] += 100 * np.pi * (1 + self._known)
        return colours

    def match(self, costs: Array) -> Array:
        """Return the relabellings (m, K) of least total cost, where ``costs[m, k, j]`` puts old symbol j at k."""
        orders = np.tile(self.cosets[0], (len(costs), 1))
        is_settled = np.all(np.einsum("mkk->mk", costs) <= costs.min(2), axis=1)
        if not is_settled.all():
            homes = np.empty(len(orders.T), np.intp)
            for i, members in enumerate(self.classes):
                homes[members] = i
            barred = np.where(homes[np.array(self.cosets)][..., None] == homes, 0, np.inf)
            problems = costs[~is_settled, None] + barred
            solutions = [linear_sum_assignment(problem)[1] for problem in problems.reshape(-1, *barred.shape[1:])]
            options = np.reshape(solutions, problems.shape[:3])
            best = np.take_along_axis(problems, options[..., None], axis=3).sum((2, 3)).argmin(1)
            orders[~is_settled] = options[np.arange(len(best)), best]
        return orders

    def _traits(self, draws: Draws, weights: Array | None = None) -> Array:
        """Return the numbers (m, K, F) that go with each symbol, with its transitions last.

        With `weights`, they are fit to be averaged over these draws; without, to be compared between any.
        """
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

    def aligner(self, nearby: Draws) -> Callable[[Draws], Array]:
        """Return the function that gives each draw's relabelling (m, K) nearest to a mode, from draws `nearby` it."""
        traits = self._traits(nearby)
        low, centre, high = np.quantile(traits, [0.16, 0.5, 0.84], axis=0)[..., None]
        width = 2 * (high - low) + 1e-9 * abs(centre).max(0) + 1e-150

        def orders(draws: Draws) -> Array:
            traits = self._traits(
                draws
            ).T  # (F, K, m); the logarithm lets an unused symbol roam without displacing others
            costs = sum(
                np.log(1 + ((trait - centre[:, f, None]) / width[:, f, None]) ** 2) for f, trait in enumerate(traits)
            )
            return self.match(np.nan_to_num(np.transpose(costs, (2, 0, 1)), nan=1e9, posinf=1e9))

        return orders

    def relabel(self, draws: Draws, orders: Array) -> Draws:
        """Apply each draw's own relabelling (m, K)."""
        result = {name: values.copy() for name, values in draws.items()}
        for order in np.unique(orders[np.any(orders != self.cosets[0], axis=1)], axis=0):
            chosen = np.all(orders == order, axis=1)
            for name, values in self._relabelled(take(draws, chosen), order).items():
                result[name][chosen] = values
        return result

    def sort(self, draws: Draws, weights: Array) -> Draws:
        """Relabel all draws alike, so that the posterior means of the symbols rise as far as the group allows."""
        used = weights[weights > 0]
        means = np.tensordot(used, self._traits(take(draws, weights > 0), used), 1)
        ranks = np.argsort(np.lexsort(means.T[::-1]))
        return self._relabelled(draws, self.match(np.subtract.outer(self.cosets[0], ranks)[None] ** 2.0)[0])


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
            if all(_agree(side[order[k], order], side[k, : k + 1]) for side in (colours, colours.T)):
                yield from _candidates(order, colours, classes)


def _varied(rows: Array) -> Array:
    """Return rows from all over the data, and each column's extremes: a loss may tell symbols apart on a few only."""
    values = rows[:, 0]
    extremes = [np.argmax(values == pick.reduce(values), axis=0) for pick in (np.fmin, np.fmax)]
    used = np.flatnonzero(~np.isnan(values).all(1))
    return rows[np.union1d(extremes, used[np.linspace(0, len(used) - 1, 50).astype(np.intp)])]


def _swap(size: int, i: int, j: int) -> Array:
    order = np.arange(size)
    order[[i, j]] = j, i
    return order


def _agree(a: Array, b: Array) -> bool:
    with np.errstate(invalid="ignore"):
        return bool(np.all((a == b) | (abs(a - b) <= 1e-6 * np.minimum(abs(a), abs(b)))))
