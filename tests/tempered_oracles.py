"""Slow and obvious simulators and divergences for the tests of TemperedVBMarkov."""

import numpy as np
from scipy import signal, stats

from skmarkov.models import Kernel

KNOWN_NOISE = {"intercept": 0, "scale": 1}
FAMILIES = ["beta", "gaussian", "meanfield", "exact"]


def walk(rng, n_steps, birth=0.35, lower=0, upper=6, start=3):
    path = [start]
    for u in rng.random(n_steps).tolist():
        x = path[-1]
        path.append(x + (1 if x == lower else -1 if x == upper else 1 if u < birth else -1))
    return np.array(path)


def autoregression(rng, n_steps, coef=(0.6,), start=0.0):
    noise = np.r_[start, rng.normal(size=n_steps)]
    return signal.lfilter([1], np.r_[1, -np.asarray(coef)], noise)[:, None]


def chain(rng, n_rows, rows):
    """Simulate labels whose law is ``rows[context]``, with an axis for each label of the context, oldest first."""
    edges, order = np.cumsum(rows, axis=-1), np.ndim(rows) - 1
    path = [0] * order
    for u in rng.random(n_rows - order).tolist():
        path.append(int(edges[tuple(path[-order:])].searchsorted(u)))
    return np.array(path)


def second_order(memory):
    """Return a chain on two labels in which the label before last tilts the next by `memory`."""
    repeat = 0.6 + memory * np.array([[1, -1], [-1, 1]])
    return np.stack([np.where([[1, 0]], repeat, 1 - repeat), np.where([[0, 1]], repeat, 1 - repeat)], axis=2)


def on_pairs(rows):
    """Return chains (..., 2, 2, 2) of order 2 as chains (..., 4, 4) on pairs of labels."""
    matrix = np.zeros((*rows.shape[:-3], 4, 4))
    for a, b, c in np.ndindex(2, 2, 2):
        matrix[..., 2 * a + b, 2 * b + c] = rows[..., a, b, c]
    return matrix


def walk_matrix(birth, n_states=7):
    birth = np.asarray(birth)[..., None, None]
    matrix = birth * np.eye(n_states, k=1) + (1 - birth) * np.eye(n_states, k=-1)
    matrix[..., 0, 1] = matrix[..., -1, -2] = 1
    return matrix


def invariant(matrix):
    size = matrix.shape[-1]
    return np.linalg.solve(np.swapaxes(np.eye(size) - matrix + 1, -1, -2), np.ones(size))


def finite_renyi(fitted, truth, start, n_steps, order=0.5):
    """Return the divergence between path laws, from a state or, if `start` is None, from the stationary laws."""
    size = truth.shape[-1]
    first = invariant(fitted) ** order * invariant(truth) ** (1 - order) if start is None else np.eye(size)[start]
    affinity = np.linalg.matrix_power(fitted**order * truth ** (1 - order), n_steps).sum(-1)
    return np.log((first * affinity).sum(-1)) / (order - 1)


def ar1_renyi(fitted, truth, start, n_steps, order=0.5):
    """The same for unit-noise AR(1) chains, by integrating out one step after another."""
    c, g = 0.0, 0.0
    for _ in range(n_steps):
        tilted = order * fitted + (1 - order) * truth
        c, g = order * (1 - order) * (fitted - truth) ** 2 + tilted**2 * c / (1 + c), g + np.log1p(c) / 2
    if start is not None:
        return (c * start**2 / 2 + g) / (1 - order)
    p, q = 1 - fitted**2, 1 - truth**2
    return (g + np.log((order * p + (1 - order) * q + c) / p**order / q ** (1 - order)) / 2) / (1 - order)


def threshold_log_density(x_next, x, below, above, scale):
    return stats.norm.logpdf(x_next, np.where(x < 0, below, above) * x, scale)


def threshold_sample(x, rng, below, above, scale):
    return rng.normal(np.where(x < 0, below, above) * x, scale)


def threshold_kernel():
    priors = {"below": stats.uniform(-1, 2), "above": stats.norm(), "scale": stats.halfnorm(scale=2)}
    return Kernel(threshold_log_density, priors, threshold_sample)


def threshold_path(rng, n_steps, below=-0.5, above=0.7):
    path = [0.0]
    for noise in rng.normal(size=n_steps).tolist():
        path.append((below if path[-1] < 0 else above) * path[-1] + noise)
    return np.array(path)[:, None]


def arch(rng, n_steps, coef=0.3):
    noise = [0.0]
    for z in rng.normal(size=n_steps).tolist():
        noise.append(z * (0.5 + 0.45 * noise[-1] ** 2) ** 0.5)
    return signal.lfilter([1], [1, -coef], noise)[:, None]
