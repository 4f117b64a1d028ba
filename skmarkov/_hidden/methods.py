"""The ways to compute the Gibbs posterior: enumeration, sampling and the variational approximation."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from skmarkov._draws import log_sum_exp, take
from skmarkov._hidden.model import HiddenModel
from skmarkov._hidden.observations import Observations
from skmarkov._hidden.search import Climbers, Search
from skmarkov._hidden.spare import unused_parts
from skmarkov._hidden.symmetry import Symmetry
from skmarkov._hidden.variational import fit_normal
from skmarkov._typing import Array, Draws
from skmarkov.inference.modes import LogDensity, Mode, find_modes
from skmarkov.inference.sampler import effective_size, resample, sample_posterior

IMPOSSIBLE = (
    "The data are impossible under every parameter: they, or the known `symbols`, need a forbidden word or a step "
    "that `fixed` gives probability 0. Allow that step, or use a loss that admits noise, such as 'zero_one'."
)
_TOO_SHARP = (
    "beta times the total loss is about {:.2g}, so rounding would swamp the posterior. Lower `beta`, rescale X, or set "
    "wild values, such as a code for 'missing', to NaN."
)
_MAX_HEIGHT = 1e13  # beyond it, doubles are more than 0.002 nats apart
_TOO_FEW = (
    "The draws are worth only {:.0f} independent ones, and may miss part of the posterior. The data may not support "
    "this many parameters: lower `n_components` or `order`, or give a narrower `prior`."
)
_NOT_NORMAL = (
    "The posterior is far from normal, has a rival mode, or has a symbol with few rows, so these intervals cannot be "
    "trusted. Use method='sample', or fewer parameters: lower `n_components` or `order`, or tie the scales."
)


class Fit(NamedTuple):
    """Weighted draws, and `kept` of them with `kept_weights`, on which predictions and the certificate rest.

    `divergence` is the mean log ratio of posterior to prior over the kept draws. `trouble` is None if the draws can
    be trusted, and otherwise says why not.
    """

    draws: Draws
    weights: Array
    kept: Array
    kept_weights: Array
    divergence: float
    log_partition: float
    ess: float
    n_iter: int = 1
    trouble: str | None = None


class Job(NamedTuple):
    """What every method needs."""

    model: HiddenModel
    data: Observations
    is_label: Array
    min_ess: int
    rng: np.random.Generator
    report: Callable[[str], None]

    @property
    def n_kept(self) -> int:
        """Averaging this many draws errs by at most 1/5 of a posterior spread that itself falls as 1 / sqrt(n)."""
        return 8 * int(np.clip(1000 / np.sqrt(len(self.data.rows)), 4, 32))

    def starts(self, symmetry: Symmetry) -> Climbers:
        """Return points near the modes that matter, best first."""
        found = Search(self.model, symmetry, self.rng, self.report).run(self.data, self.is_label)
        _check_height(found.values[0])
        return found

    def thin(self, weights: Array) -> tuple[Array, Array]:
        """Return the indices and weights of the draws to keep."""
        if np.count_nonzero(weights) <= self.n_kept:
            return np.flatnonzero(weights), weights[weights > 0]
        shuffled = self.rng.permutation(len(weights))
        kept, copies = np.unique(shuffled[resample(weights[shuffled], self.n_kept, self.rng)], return_counts=True)
        return kept, copies / self.n_kept


def _check_height(log_density: float) -> None:
    if not np.isfinite(log_density):
        raise ValueError(IMPOSSIBLE)
    if abs(log_density) > _MAX_HEIGHT:
        raise ValueError(_TOO_SHARP.format(-log_density))


def enumerate_atoms(job: Job) -> Fit:
    """Weigh every one of finitely many parameters."""
    points, log_prior = job.model.space.atoms()  # type: ignore[misc]
    draws = job.model.space.constrain(points)
    log_partitions = job.model.partition_function(job.data)(draws)
    if not np.isfinite(total := float(log_sum_exp(log_partitions + log_prior))):
        raise ValueError(IMPOSSIBLE)
    weights = softmax(log_partitions - total + log_prior)
    if len(points) > 1 and (symmetry := Symmetry(job.model, job.data)).log_count:
        orders = symmetry.aligner(take(draws, [weights.argmax()]))(draws)
        draws = symmetry.sort(symmetry.relabel(draws, orders), weights)
    kept, kept_weights = job.thin(weights)
    return Fit(draws, weights, kept, kept_weights, kept_weights @ log_partitions[kept] - total, total, np.inf)


def sample(job: Job) -> Fit:
    """Sample one labelling of the symbols, and count the others."""
    model, symmetry, log_density = job.model, Symmetry(job.model, job.data), job.model.log_posterior(job.data)
    width = min(0.1, len(job.data.rows) ** -0.5)
    modes = find_modes(log_density, job.starts(symmetry).points, width)
    job.report("modes")
    if symmetry.log_count:
        log_density, modes = _one_labelling(log_density, modes, symmetry, job.rng)
    spare = partial(unused_parts, Search(model, symmetry, job.rng, job.report), job.data, modes[0])
    result = sample_posterior(log_density, modes, job.min_ess, job.rng, job.report, spare)
    draws, total = (
        symmetry.sort(model.space.constrain(result.points), result.weights),
        result.log_evidence + symmetry.log_count,
    )
    kept, kept_weights = job.thin(result.weights)
    divergence = kept_weights @ (result.values[kept] - model.space.log_density(result.points[kept])) - total
    trouble = None if result.converged else _TOO_FEW.format(result.ess)
    return Fit(draws, result.weights, kept, kept_weights, divergence, total, result.ess, result.n_iter, trouble)


def _one_labelling(
    log_density: LogDensity, modes: list[Mode], symmetry: Symmetry, rng: np.random.Generator
) -> tuple[LogDensity, list[Mode]]:
    """Cut the density down to the draws whose own labelling is nearest the main mode; move the other modes there."""
    space, identity = symmetry.model.space, symmetry.cosets[0]
    nearby = modes[0].point + rng.standard_normal((64, space.size)) @ modes[0].root.T
    nearest = symmetry.aligner(space.constrain(nearby))

    def restricted(points: Array) -> Array:
        with np.errstate(all="ignore"):
            is_inside = np.all(nearest(space.constrain(points)) == identity, axis=1)
        values = np.full(len(points), -np.inf)
        if is_inside.any():
            values[is_inside] = log_density(points[is_inside])
        return values

    if len(modes) > 1:
        draws = space.constrain(np.array([mode.point for mode in modes]))
        if np.any((orders := nearest(draws)) != identity):
            modes = find_modes(log_density, space.unconstrain(symmetry.relabel(draws, orders)))
    return restricted, modes


def approximate(job: Job) -> Fit:
    """Draw from the widened mean-field approximation around the best mode; log Z is then its lower bound."""
    model, symmetry, log_density = job.model, Symmetry(job.model, job.data), job.model.log_posterior(job.data)
    starts, heights = job.starts(symmetry)
    normal = fit_normal(model, job.data, starts[0], job.rng, job.report)
    points, log_q = normal.draw(max(2 * job.min_ess, job.n_kept), job.rng)
    weights, kept = np.full(len(points), 1 / len(points)), np.arange(job.n_kept)
    few = kept[: max(8, 2**19 // len(job.data.rows))]  # on long data, a nat of error decides nothing
    elbo = float(np.mean(log_density(points[few]) - log_q[few]))
    divergence = float(np.mean(log_q[kept] - model.space.log_density(points[kept])))
    is_alone = not np.any(heights[1:] > heights[0] - 3)
    is_trusted = is_alone and normal.is_regular and normal.log_mass - elbo < 1 + 0.1 * model.space.size
    trouble = None if is_trusted else _NOT_NORMAL
    draws, kept_weights = symmetry.sort(model.space.constrain(points), weights), np.full(len(kept), 1 / len(kept))
    total = elbo + symmetry.log_count
    return Fit(
        draws, weights, kept, kept_weights, divergence, total, effective_size(np.log(weights)), normal.n_iter, trouble
    )


METHODS = {"exact": enumerate_atoms, "sample": sample, "vb": approximate}
