"""The stationary law of a Gaussian autoregression in standardised units."""

import numpy as np

from skmarkov._typing import Array
from skmarkov.parameters.bounded import companion, step_down

_DOUBLINGS = 48


def stationary_law(weights: Array, noise_root: Array) -> tuple[Array, Array]:
    """Return the mean (m, order * D) of a stationary context, and the lower triangular map that whitens it.

    A draw that has no stationary law gets a very wide normal law instead, so that its likelihood stays defined.
    """
    side, size = weights.shape[2], weights.shape[1] - 1
    mean, whitening, explodes = (_by_levinson if side == 1 else _by_doubling)(weights, noise_root)
    if explodes.any():
        wide = 1e6 * noise_root[explodes] @ noise_root[explodes].mT + 100 * np.eye(side)
        mean[explodes], whitening[explodes] = 0, np.kron(np.eye(size // side), np.linalg.inv(np.linalg.cholesky(wide)))
    return mean, whitening


def _by_levinson(weights: Array, noise_root: Array) -> tuple[Array, Array, Array]:
    """Predict each value of the context from those before it, which stays accurate near a unit root."""
    order = weights.shape[1] - 1
    predictors = np.zeros((len(weights), order, order))
    partials, explodes = step_down(weights[:, :0:-1, 0], predictors)
    whitening = np.eye(order) - predictors
    precisions = np.cumprod((1 - partials**2)[:, ::-1], axis=1)[:, ::-1] + 1e-200
    mean = weights[:, 0] / (np.prod(1 - partials, axis=1, keepdims=True) + 1e-100)
    return mean.repeat(order, axis=1), np.sqrt(precisions)[..., None] * whitening / noise_root, explodes


def _by_doubling(weights: Array, noise_root: Array) -> tuple[Array, Array, Array]:
    """Sum the effects of all past noise, twice as many terms at each round."""
    power, side = companion(weights[:, 1:].mT), weights.shape[2]
    mean, covariance = np.zeros((*power.shape[:2], 1)), np.zeros_like(power)
    mean[:, -side:, 0], covariance[:, -side:, -side:] = weights[:, 0], noise_root @ noise_root.mT
    explodes = np.zeros(len(power), bool)
    for _ in range(_DOUBLINGS):
        mean, covariance, power = mean + power @ mean, covariance + power @ covariance @ power.mT, power @ power
        largest = abs(power).max((1, 2))
        explodes |= largest > 1e12
        power[explodes] = 0
        if largest.max() < 1e-12:
            break
    scales = np.sqrt(abs(np.einsum("mii->mi", covariance)))
    explodes |= (largest > 1e-6) | (np.linalg.eigvalsh(covariance / scales[..., None] / scales[:, None])[:, 0] < 1e-13)
    covariance[explodes] = np.eye(power.shape[1])
    return mean[..., 0], np.linalg.inv(np.linalg.cholesky(covariance)), explodes
