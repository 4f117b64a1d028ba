"""Groups of relabellings, of symbols or of clusters, and the choice of one labelling for each draw."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import gammaln

from skmarkov._draws import n_draws, take
from skmarkov._typing import Array, Draws
from skmarkov.parameters import ParameterSpace


class Group(ABC):
    """Each member is any shuffle within `classes` of interchangeable labels, followed by one of `cosets`."""

    classes: list[Array]
    cosets: list[Array]

    @abstractmethod
    def _traits(self, draws: Draws, weights: Array | None = None) -> Array:
        """Return the numbers (m, K, F) that go with each label, first those to sort by.

        With `weights`, they are fit to be averaged over these draws; without, to be compared between any.
        """

    @abstractmethod
    def _relabelled(self, draws: Draws, order: Array) -> Draws:
        """Return the same models with new label k in place of old label ``order[k]``."""

    @property
    def is_full(self) -> bool:
        """Whether all labels are interchangeable."""
        return len(self.classes) == 1

    @property
    def log_count(self) -> float:
        """The log of the number of relabellings."""
        return float(np.log(len(self.cosets)) + sum(gammaln(len(members) + 1) for members in self.classes))

    def match(self, costs: Array) -> Array:
        """Return the relabellings (m, K) of least total cost, where ``costs[m, k, j]`` puts old label j at k."""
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

    def aligner(self, nearby: Draws) -> Callable[[Draws], Array]:
        """Return the function that gives each draw's relabelling (m, K) nearest to a mode, from draws `nearby` it."""
        traits = self._traits(nearby)
        low, centre, high = np.quantile(traits, [0.16, 0.5, 0.84], axis=0)[..., None]
        width = 2 * (high - low) + 1e-9 * abs(centre).max(0) + 1e-150

        def orders(draws: Draws) -> Array:
            traits = self._traits(
                draws
            ).T  # (F, K, m); the logarithm lets an unused label roam without displacing others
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
        """Relabel all draws alike, so that the posterior means of the labels rise as far as the group allows."""
        used = weights[weights > 0]
        means = np.tensordot(used, self._traits(take(draws, weights > 0), used), 1)
        ranks = np.argsort(np.lexsort(means.T[::-1]))
        return self._relabelled(draws, self.match(np.subtract.outer(self.cosets[0], ranks)[None] ** 2.0)[0])


class ClusterGroup(Group):
    """The shuffles of the clusters that the prior and the fixed values treat alike."""

    def __init__(self, space: ParameterSpace) -> None:
        self.space = space
        self.names = [name for name in space if space[name].dims[:1] == ("cluster",)]
        (size,) = space["cluster_share"].shape
        probe = space.sample(3, random_state=0)
        prior = space.log_density(space.unconstrain(probe))

        def are_alike(first: int, second: int) -> bool:
            moved = self._relabelled(probe, swap(size, first, second))
            return admits(space, moved) and agree(space.log_density(space.unconstrain(moved)), prior)

        self.classes = classes_of(size, are_alike)
        self.cosets = [np.arange(size)]

    def _traits(self, draws: Draws, weights: Array | None = None) -> Array:
        shares = draws["cluster_share"]
        own = (draws[name].reshape(n_draws(draws), shares.shape[1], -1) for name in self.names)
        return np.dstack([-shares, *own])

    def _relabelled(self, draws: Draws, order: Array) -> Draws:
        return draws | {name: draws[name][:, order] for name in self.names}


def classes_of(size: int, are_alike: Callable[[int, int], bool]) -> list[Array]:
    """Sort the labels into the classes of an equivalence."""
    classes: list[list[int]] = []
    for k in range(size):
        home = next((members for members in classes if are_alike(members[0], k)), None)
        classes.append([k]) if home is None else home.append(k)
    return [np.array(members) for members in classes]


def admits(space: ParameterSpace, draws: Draws) -> bool:
    """Tell whether the draws have the fixed values, and lie where the priors do."""
    admitted = space.constrain(space.unconstrain(draws))
    return all(agree(admitted[name], draws[name]) for name in draws)


def swap(size: int, i: int, j: int) -> Array:
    """Return the order that swaps two labels."""
    order = np.arange(size)
    order[[i, j]] = j, i
    return order


def agree(a: Array, b: Array) -> bool:
    """Tell whether two arrays are equal but for rounding."""
    with np.errstate(invalid="ignore"):
        return bool(np.all((a == b) | (abs(a - b) <= 1e-6 * np.minimum(abs(a), abs(b)))))
