"""The greatest one-step risk of a Gaussian regression over a confidence set for its weights and noise.

A candidate truth enters only through its noise, as ``u = RSS / noise ** 2``, and through z, the squared distance of its
forecasts from those of least squares, in units of its noise. See the page on the forecast bound.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from skmarkov._typing import Array
from skmarkov.models.linear import System
from skmarkov.models.moments import Moments, triangle
from skmarkov.models.suprema import upper_mean

_N_PIECES = 256
_N_TIGHTENINGS = 4
_LEVEL_SCALE = 6  # the code for the strength is nearly flat up to this many powers of 4


class Regression(NamedTuple):
    """Steps whose sum of squared residuals is ``|root @ weights - target| ** 2 + rss``; `root` is upper triangular.

    The regressors are 1, then `n_inputs` that were fixed in advance, and then the lagged values.
    """

    root: Array
    target: Array
    rss: float
    n_steps: int
    n_inputs: int = 0

    @classmethod
    def of(cls, moments: Moments, n_inputs: int) -> "Regression":
        """Reduce the moments of one column."""
        joint = triangle(moments.root)
        return cls(joint[:-1, :-1], joint[:-1, -1], joint[-1, -1] ** 2, moments.n_steps, n_inputs)


class Pieces(NamedTuple):
    """Ranges of u from `low` to `high` (n_pieces,), each with the greatest `z` that a candidate in it can have."""

    low: Array
    high: Array
    z: Array


def confined(n_rows: int, shortfall: float) -> Pieces:
    """Return the candidates whose log-likelihood of `n_rows` rows is within `shortfall` of the greatest."""
    room = 2 * max(shortfall, 0.0) / n_rows
    reach = room + np.sqrt(2 * room)
    edges = n_rows * np.exp(np.linspace(-reach, np.log1p(reach), _N_PIECES + 1))
    low, high = edges[:-1], edges[1:]
    return Pieces(low, high, n_rows * (room - _least_deviance(low / n_rows, high / n_rows)))


def narrowed(pieces: Pieces, regression: Regression, anchor: float, surprise: float) -> Pieces:
    """Keep the candidates that a mixture centred on each of them does not reject.

    `anchor` is a value that was known before the first step, from which the regressors are measured.
    """
    strength, eigenvalues, price = _tuned(regression, anchor, surprise)
    half = (strength + regression.n_steps) / 2
    constant = gammaln(half) - half * (np.log(half) - 1) - gammaln(strength / 2)
    constant += strength / 2 * (np.log(strength / 2) - 1)
    # The eigenvalues are for the noise of least squares. A candidate's regressors scale with the root of its u.
    widest = np.maximum(pieces.high / regression.n_steps, 1)
    least = np.minimum(pieces.low / regression.n_steps, 1) * eigenvalues.min()
    log_det = np.log1p(widest[:, None] * eigenvalues / strength).sum(1)
    budget = 2 * (surprise + price - constant) + log_det
    explained = least / (least + strength)

    z = pieces.z
    for _ in range(_N_TIGHTENINGS):  # any bound on z narrows the range of the residuals, which lowers the bound
        low = (strength + pieces.low) / (2 * half)
        high = (strength + pieces.high + (1 - explained) * np.maximum(z, 0)) / (2 * half)
        z = np.fmin(z, (budget - 2 * half * _least_deviance(low, high)) / explained)
    return pieces._replace(z=z)


def _least_deviance(low: Array, high: Array) -> Array:
    """Return the least of x - 1 - log x between `low` and `high`."""
    nearest = np.clip(1.0, low, high)
    return nearest - 1 - np.log(nearest)


def _tuned(regression: Regression, anchor: float, surprise: float) -> tuple[float, Array, float]:
    """Choose the strength of the mixture and the unit of its regressors, both powers of 2.

    Returns the strength, the eigenvalues of the regressors' Gram matrix, and the price of the choice.
    """
    n_steps = regression.n_steps
    fixed, lagged = np.hsplit(regression.root, [1 + regression.n_inputs])
    lagged = (lagged - anchor * fixed[:, :1]) / np.sqrt(regression.rss / n_steps)
    levels = np.arange(np.log2(n_steps) / 2 + 1)
    strengths = 4.0**levels
    options = []
    for doublings in range(1 + int(np.log2(1 + abs(lagged).max(initial=0) / np.sqrt(n_steps)))):
        eigenvalues = np.linalg.svdvals(np.c_[fixed, lagged / 2.0**doublings]) ** 2
        prices = np.log((levels + _LEVEL_SCALE) * (levels + _LEVEL_SCALE + 1) / _LEVEL_SCALE)
        prices += np.log((doublings + 1) * (doublings + 2))
        log_dets = np.log1p(np.r_[eigenvalues, n_steps] / strengths[:, None]).sum(1)
        radii = (log_dets + 2 * (surprise + prices)) * (1 + strengths / eigenvalues.min())
        best = radii.argmin()
        options.append((radii[best], strengths[best], eigenvalues, prices[best]))
    return min(options, key=lambda option: option[0])[1:]


def worst_risk(pieces: Pieces, regression: Regression, system: System, weights: Array, order: float) -> float:
    """Bound the total one-step risk of draws, with these `weights`, over the candidates of all pieces."""
    low, high, z = (values[pieces.z >= 0] for values in pieces)
    if not len(z):
        return np.inf
    errors = system.weights[..., 0] @ regression.root.T - regression.target
    variances = system.noise_root[:, 0] ** 2
    quietest, noisiest = regression.rss / high, regression.rss / low

    precisions = order / (2 * (order * quietest + (1 - order) * variances))
    pulls = errors.T @ (weights[:, None] * precisions)
    radii = np.sqrt(noisiest * z)
    # The worst truth lies opposite the mean error, and is then fixed while we average over the draws.
    truths = -radii * pulls / np.maximum(np.linalg.norm(pulls, axis=0), np.finfo(float).tiny)
    distances = (errors**2).sum(1, keepdims=True) - 2 * errors @ truths + radii**2
    # The part that is due to the noise is convex in its logarithm, and so greatest at an end of the piece.
    risks = [
        upper_mean(precisions * distances + regression.n_steps * _noise_risk(variances / truth, order), weights)
        for truth in (quietest, noisiest)
    ]
    return float(np.max(risks))


def _noise_risk(ratios: Array, order: float) -> Array:
    """Return the Rényi divergence between centred normal laws, from the ratio of their variances."""
    return np.log(order + (1 - order) * ratios) / (2 - 2 * order) - np.log(ratios) / 2
