"""A normal posterior, for data so long that it passes a check of its own accuracy.

Laplace's approximation gives the covariance. A variational step then moves the centre from the mode to where the mean
gradient is zero, which is the best place for a normal. The same gradients show how far from normal the posterior is.
"""

from dataclasses import replace

import numpy as np

from skmarkov._core.gradients import Gradient
from skmarkov._core.model import JointModel
from skmarkov._draws import take
from skmarkov._hidden.job import Fit, Job, Kept
from skmarkov._hidden.laplace import Normal, fit_normal
from skmarkov._hidden.symmetry import Symmetry
from skmarkov._typing import Array
from skmarkov.inference.evidence import Evidence
from skmarkov.parameters import LearnedSimplex, ParameterSpace

_MAX_MISFIT = 0.3  # in standard deviations
_CHECKED_ROWS = 2**19  # rows times pairs of points
_PAIRS = 8, 64
_DOUBTFUL = 0.5  # up to this misfit, a few pairs cannot tell, and sampling long data costs far more than a second look
_PAIRS_AGAIN = 32
_MAX_VARIANCE_ERROR = 0.15  # relative


def approximate(job: Job, symmetry: Symmetry, start: Array) -> Fit | None:
    """Return draws from the normal near `start`, or None if it is not accurate."""
    model = job.model
    normal = fit_normal(_with_flat_rows(model), job.data, start, job.rng, job.report)
    if normal is None or (checked := _checked(job, normal)) is None:
        return None
    normal, log_weights = checked
    points, log_q = normal.draw(max(2 * job.min_ess, job.n_kept), job.rng)
    draws = model.space.constrain(points)
    few = np.arange(job.n_kept)
    divergence = float(np.mean(log_q[few] - model.space.log_density(points[few])))
    kept = Kept(take(draws, few), np.full(len(few), 1 / len(few)), divergence)
    # The log weights are sums of many small terms, and so nearly normal, which tells the mean of their exponential.
    elbo = float(log_weights.mean() + symmetry.log_count)
    variance = float(log_weights.var(ddof=1))
    evidence = Evidence(elbo + variance / 2, np.sqrt((variance + variance**2) / len(log_weights)))
    weights = np.full(len(points), 1 / len(points))
    return Fit("vb", draws, weights, kept, evidence, float(len(points)), normal.n_iter, elbo=elbo)


def _with_flat_rows(model: JointModel) -> JointModel:
    """Return the model without the priors that tie all rows together, which on long data hardly bend the density."""
    flat = {
        name: own.with_prior(1.0).with_fixed(own.fixed) if isinstance(own, LearnedSimplex) else own
        for name, own in model.space.items()
    }
    return replace(model, space=ParameterSpace(flat))


def _checked(job: Job, normal: Normal) -> tuple[Normal, Array] | None:
    """Return the normal at its best centre, and log importance weights there; or None if the posterior is unlike it.

    Under a normal posterior the whitened gradient is minus the whitened point. What is left over is the misfit. Along
    any coordinate, its root mean square bounds the errors of the mean and of the variance, to first order. Where that
    bound is just too high, more points measure the variance's error itself, as the misfit's slope along the coordinate.
    """
    n_pairs = int(np.clip(_CHECKED_ROWS // len(job.data.rows), *_PAIRS))
    gradient = Gradient(job.model, job.data)
    widths = np.linalg.norm(normal.root, axis=1)
    for is_second_look in False, True:
        noise = job.rng.standard_normal((_PAIRS_AGAIN if is_second_look else n_pairs, len(normal.centre)))
        noise = np.vstack([noise, -noise])
        offsets = noise @ normal.root.T
        values, slopes = gradient(normal.centre + offsets, 1e-3 * widths)
        if not np.isfinite(values).all():
            return None
        residuals = slopes @ normal.root + noise
        shift = residuals.mean(0)
        misfits = (residuals - shift) @ normal.root.T / widths
        largest = np.sqrt(np.mean(misfits**2, axis=0)).max()
        is_accurate = largest < _MAX_MISFIT
        if is_second_look:
            variance_errors = np.sum(misfits * offsets, axis=0) * widths / np.sum(offsets**2, axis=0)
            is_accurate |= largest < _DOUBTFUL and abs(variance_errors).max() < _MAX_VARIANCE_ERROR
        if job.report("variational step") or is_accurate:
            return normal._replace(centre=normal.centre + normal.root @ shift), values - normal.log_density(
                noise - shift
            )
        if largest > _DOUBTFUL or n_pairs >= _PAIRS_AGAIN:
            break
    return None
