"""One optimiser for every variational family: natural-gradient ascent of the ELBO, by regression.

For an exponential family q with statistics T, the natural gradient of E_q[log p - log q] is the vector of
coefficients in the least-squares regression of log p - log q on T under q. So the optimiser needs no gradient of the
target p, and if p is in the family then one step reaches it.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.stats import qmc

from skmarkov._typing import Array
from skmarkov.inference.modes import LogDensity
from skmarkov.inference.products import Product

MAX_ITER = 100
_TOLERANCE = 1e-4  # a step that promises fewer nats of ELBO is the last
_FRACTIONS = 0.4 ** np.arange(12)
_HERMITE_NODES = 20


@lru_cache(maxsize=16)
def even_normals(n_points: int, size: int, seed: int = 0) -> Array:
    """Return standard normal vectors (n_points, size), evenly spread: a scrambled Sobol sequence in opposite pairs."""
    levels = qmc.Sobol(max(size, 1), rng=seed).random_base2(int(np.ceil(np.log2(n_points / 2 + 0.5))))[:, :size]
    half = special.ndtri(levels + 2.0**-31)
    normals = np.stack([half, -half], axis=1).reshape(2 * len(half), size)[:n_points]
    normals.flags.writeable = False
    return normals


def normal_rule(n_points: int, size: int, seed: int, is_smooth: bool) -> tuple[Array, Array]:
    """Return nodes (m, size) and weights (m,) for averages over standard normal vectors."""
    if size > 2 or not is_smooth:
        return even_normals(n_points, size, seed), np.full(n_points, 1 / n_points)
    return _hermite(size)


@lru_cache
def _hermite(size: int) -> tuple[Array, Array]:
    nodes, weights = special.roots_hermitenorm(_HERMITE_NODES * (3 - size))
    index = np.indices((len(nodes),) * size).reshape(size, -1).T
    weights = weights[index].prod(1) / weights.sum() ** size
    return nodes[index][weights > 1e-13], weights[weights > 1e-13] / weights[weights > 1e-13].sum()


class Optimum(NamedTuple):
    """The best member found, its ELBO on the optimiser's own nodes, and how the search ended."""

    product: Product
    elbo: float
    n_iter: int
    converged: bool


def maximise_elbo(log_density: LogDensity, start: Product, is_smooth: bool) -> Optimum:
    """Climb from `start`, averaging over the same nodes throughout, so that the search is deterministic."""
    n_statistics = sum(block.shape[1] for block in start.measure(start.transport(np.zeros((1, start.n_normals))))[1])
    normals, weights = normal_rule(max(256, 2 ** int(np.log2(12 * n_statistics))), start.n_normals, 1, is_smooth)

    def assess(product: Product) -> tuple[Array, list[Array]]:
        points = product.transport(normals)
        log_q, statistics = product.measure(points)
        return log_density(points) - log_q, statistics

    product, (ratios, statistics) = start, assess(start)
    for n_iter in range(1, MAX_ITER + 1):
        if not np.isfinite(elbo := float(weights @ ratios)):
            return Optimum(product, -np.inf, n_iter, False)
        steps, gain, noise = _regress(ratios, statistics, weights)
        if gain < _TOLERANCE + min(noise, 0.5):
            return Optimum(product.moved(steps, 1.0) or product, elbo, n_iter, True)
        is_near = gain < min(0.01 + 30 * noise, 2)  # then the nodes may not agree that a step goes up, however short
        for trial in filter(
            None, (product.moved(steps, fraction) for fraction in _FRACTIONS[: 3 if is_near else None])
        ):
            if weights @ (assessed := assess(trial))[0] > elbo:
                product, (ratios, statistics) = trial, assessed
                break
        else:
            return Optimum(product, elbo, n_iter, is_near)
    return Optimum(product, elbo, MAX_ITER, False)


def _regress(ratios: Array, statistics: list[Array], weights: Array) -> tuple[list[Array], float, float]:
    """Return each factor's natural gradient, the gain that it promises, and how much of that may be noise."""
    design, roots = np.hstack(statistics), np.sqrt(weights)
    design, target = roots[:, None] * (design - weights @ design), roots * (ratios - weights @ ratios)
    gram = design.T @ design
    scales = np.sqrt(np.diag(gram)) + 1e-300
    slopes = target @ design
    step = np.linalg.solve(gram / scales / scales[:, None] + 1e-13 * np.eye(len(gram)), slopes / scales) / scales
    explained = float(step @ slopes)
    noise = 0.1 * max(target @ target - explained, 0) * len(step) / len(weights) * (weights[0] == weights[1])
    return np.split(step, np.cumsum([block.shape[1] for block in statistics])[:-1]), explained / 2, noise
