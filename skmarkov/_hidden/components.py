"""One order for the components that each symbol mixes, and the count of the other orders in log Z.

A sampler may stay in one order of a symbol's components, or wander through several. Either way, the share of its draws
that lie nearest to one order is the share of its estimate of Z that this order holds, and all orders hold the same. We
average that share over the draws' own orders.
"""

from collections import defaultdict

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import gammaln

from skmarkov._core.model import JointModel
from skmarkov._hidden.job import Fit
from skmarkov._typing import Array, Draws
from skmarkov.parameters import Circular, ParameterSpace

_ROUNDS = 3  # of matching the draws to the centres, and measuring the centres again


def order_components(fit: Fit, model: JointModel) -> Fit:
    """Return the fit with interchangeable components in one order in all its draws, and the evidence of all orders."""
    draws = dict(fit.draws)
    log_partition = fit.evidence.value
    for names in _mixtures(model.space):
        for symbol in range(model.n_symbols):
            if _are_interchangeable(model.space, names, symbol):
                orders = _orders(_traits(model.space, draws, names, symbol), fit.weights)
                draws = _reordered(draws, names, symbol, orders)
                shares = np.bincount(np.unique(orders, axis=0, return_inverse=True)[1].ravel(), fit.weights)
                log_partition += gammaln(orders.shape[1] + 1) + np.log(shares @ shares / shares.sum() ** 2)
    return fit._replace(draws=draws, evidence=fit.evidence._replace(value=float(log_partition)))


def _mixtures(space: ParameterSpace) -> list[list[str]]:
    """Return the names of the parameters of each mixture: those with an axis of its components."""
    names = defaultdict(list)
    for name, parameter in space.items():
        if len(parameter.dims) > 1 and parameter.dims[1].rpartition("__")[2] == "component":
            names[parameter.dims[1]].append(name)
    return list(names.values())


def _reordered(draws: Draws, names: list[str], symbol: int, orders: Array) -> Draws:
    """Put the components of one symbol in each draw's own order (m, C)."""
    moved = {name: draws[name].copy() for name in names}
    for values in moved.values():
        values[:, symbol] = values[np.arange(len(values))[:, None], symbol, orders]
    return draws | moved


def _are_interchangeable(space: ParameterSpace, names: list[str], symbol: int) -> bool:
    """Tell whether the prior and the fixed values are the same after a swap and after a turn, and so in any order."""
    probe = space.sample(2, random_state=0)
    size = space[names[0]].shape[1]
    swap = np.r_[size - 1, np.arange(1, size - 1), 0][:size]
    moved = _reordered(probe, names, symbol, np.array([swap, np.roll(np.arange(size), 1)]))
    points = space.unconstrain(moved)
    admitted = space.constrain(points)
    is_admitted = all(np.allclose(admitted[name], moved[name], atol=0) for name in names)
    return is_admitted and np.allclose(space.log_density(points), space.log_density(space.unconstrain(probe)))


def _traits(space: ParameterSpace, draws: Draws, names: list[str], symbol: int) -> Array:
    """Return the numbers (m, C, F) that describe each component of a symbol."""
    traits = []
    for name in names:
        values = draws[name][:, symbol]
        if isinstance(parameter := space[name], Circular):
            angles = 2 * np.pi * values / parameter.period[symbol]
            values = np.stack([np.sin(angles), np.cos(angles)], axis=-1)
        traits.append(values.reshape(*values.shape[:2], -1))
    return np.dstack(traits)


def _orders(traits: Array, weights: Array) -> Array:
    """Return the order (m, C) that puts each draw nearest to the others, with the components' medians rising."""
    centres = traits[weights.argmax()]
    widths = np.ptp(centres, axis=0, keepdims=True) + np.median(abs(traits - centres), axis=(0, 1))
    for _ in range(_ROUNDS):
        distances = (traits[:, None] - centres[:, None]) / (widths[:, None] + 1e-150)
        orders = np.array([linear_sum_assignment(costs)[1] for costs in np.log1p(abs(distances) ** 2).sum(3)])
        aligned = np.take_along_axis(traits, orders[..., None], axis=1)
        low, centres, high = np.quantile(aligned, [0.16, 0.5, 0.84], axis=0, weights=weights, method="inverted_cdf")
        widths = 2 * (high - low) + 1e-9 * abs(centres).max(0)
    return orders[:, np.lexsort(centres.T[::-1])]
