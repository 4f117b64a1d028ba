"""The choice among the ways to compute the Gibbs posterior, and those that weigh independent draws."""

from functools import partial

import numpy as np
from scipy.special import softmax

from skmarkov._core.capacity import check_tempered
from skmarkov._core.gradients import Gradient
from skmarkov._draws import log_sum_exp, take
from skmarkov._hidden.approximation import approximate
from skmarkov._hidden.atoms import posterior_modes
from skmarkov._hidden.components import order_components
from skmarkov._hidden.job import IMPOSSIBLE, JITTER, STOPPED, TOO_FEW, Fit, Job, Kept
from skmarkov._hidden.labelling import Labelling
from skmarkov._hidden.path_sampler import sample_paths
from skmarkov._hidden.pruning import DOUBT
from skmarkov._hidden.search import Search
from skmarkov._hidden.spare import unused_parts
from skmarkov._hidden.survey import Survey, samples_paths, survey
from skmarkov._hidden.symmetry import Symmetry
from skmarkov._typing import Array
from skmarkov.inference.evidence import Evidence
from skmarkov.inference.modes import LogDensity, Mode
from skmarkov.inference.sampler import ImportanceSampler, Particles, sample_posterior

_MAX_WEIGHED = 60  # parameters, past which the weights of independent draws are seldom even
_ROWS_FOR_A_PARAMETER = 50  # with fewer, the normal approximation is not worth a try
_NEWTON_PASSES = 10  # in one step from all starts, for each draw that is wanted
_MAX_PARTED = 40  # parameters, past which climbing in every part with an unused symbol costs more than the sampler
_MAX_ADAPTED = 20  # parameters, past which sweeps cost less than fitting a proposal to such draws


def infer(job: Job, method: str) -> Fit:
    """Compute the posterior in the quickest way that passes its own check."""
    if job.model.space.atoms() is not None:
        return enumerate_atoms(job)
    if not samples_paths(job):
        check_tempered(job.model.space)
    symmetry = Symmetry(job.model, job.data)
    parts = survey(job, symmetry)
    if samples_paths(job):
        fit = _near_the_modes(job, symmetry, parts, method)
        fit = fit or sample_paths(job, symmetry, parts.starts(job), parts.has_spare)
    else:
        fit = _temper(job, symmetry, parts.found.points)
    trouble = STOPPED if job.report("posterior") else parts.trouble or fit.trouble
    return order_components(fit, job.model).sorted(symmetry)._replace(trouble=trouble)


def _near_the_modes(job: Job, symmetry: Symmetry, parts: Survey, method: str) -> Fit | None:
    """Return a fit that rests on the posterior's being nearly normal around its modes, if it is."""
    size, (points, heights) = job.model.space.size, parts.found
    if parts.pruned[0].idle.any() or (parts.has_spare and size > _MAX_ADAPTED):
        return None
    is_long = len(job.data.rows) >= _ROWS_FOR_A_PARAMETER * size
    is_tried = method == "vb" or (method == "auto" and size > _MAX_WEIGHED and is_long)
    is_alone = not parts.has_spare and not np.any(heights[1:] > heights[0] - DOUBT)
    if is_tried and is_alone and (fit := approximate(job, symmetry, points[0])):
        return fit
    if size > _MAX_WEIGHED:
        return None
    log_density, modes = _one_labelling(job, symmetry, points)
    if parts.has_spare:
        modes += _unused_parts(job, symmetry, modes[0])
    sampler = ImportanceSampler(log_density, modes, job.rng)
    particles = sampler.run(job.min_ess, job.report)
    if particles is None and size <= _MAX_ADAPTED:
        particles = sampler.adapt(job.min_ess, job.report)
    return None if particles is None else _as_fit(job, symmetry, particles)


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
    few, few_weights = job.thin(weights)
    kept = Kept(take(draws, few), few_weights, float(few_weights @ log_partitions[few] - total))
    return Fit("exact", draws, weights, kept, Evidence(total, 0.0), np.inf)


def _temper(job: Job, symmetry: Symmetry, starts: Array) -> Fit:
    """Sample any posterior, by importance sampling from the modes and, where that is not enough, by tempering."""
    n_starts = 1 + _NEWTON_PASSES * job.min_ess // job.model.space.size**2
    log_density, modes = _one_labelling(job, symmetry, starts[:n_starts])
    spare = partial(_unused_parts, job, symmetry, modes[0])
    particles = sample_posterior(log_density, modes, job.min_ess, job.rng, job.report, spare)
    fit = _as_fit(job, symmetry, particles)
    is_weighed = np.ptp(particles.weights) > 0
    return fit if is_weighed else fit._replace(kept=_jittered(job, particles.points, modes[0].root))


def _unused_parts(job: Job, symmetry: Symmetry, main: Mode) -> list[Mode]:
    if job.model.space.size > _MAX_PARTED:
        return []
    return unused_parts(Search(job.model, symmetry, job.rng, job.report), job.data, main)


def _as_fit(job: Job, symmetry: Symmetry, particles: Particles) -> Fit:
    """Count the other labellings of the particles, and keep a few."""
    space = job.model.space
    draws = space.constrain(particles.points)
    evidence = Evidence(float(particles.log_evidence + symmetry.log_count), float(particles.error))
    few, weights = job.thin(particles.weights)
    divergence = weights @ (particles.values[few] - space.log_density(particles.points[few])) - evidence.value
    kept = Kept(take(draws, few), weights, float(divergence))
    trouble = None if particles.converged else TOO_FEW.format(particles.ess)
    return Fit("sample", draws, particles.weights, kept, evidence, particles.ess, particles.n_iter, trouble)


def _jittered(job: Job, points: Array, root: Array) -> Kept:
    """Keep some of equally weighted points, with normal noise in the shape of `root` that gives them a density."""
    noise = job.rng.standard_normal((job.n_kept, len(root)))
    moved = job.rng.choice(points, job.n_kept) + JITTER * noise @ root.T
    log_density = -(noise**2 + np.log(2 * np.pi)).sum(1) / 2 - np.linalg.slogdet(JITTER * root)[1]
    divergence = float(np.mean(log_density - job.model.space.log_density(moved)))
    return Kept(job.model.space.constrain(moved), np.full(job.n_kept, 1 / job.n_kept), divergence)


def _one_labelling(job: Job, symmetry: Symmetry, starts: Array) -> tuple[LogDensity, list[Mode]]:
    """Return the density, cut down to the labelling of its main mode, and the modes there."""
    space, log_density = job.model.space, job.model.log_posterior(job.data)
    gradient = None if job.model.loss.is_noiseless else Gradient(job.model, job.data)  # counted moves need no pass
    climb = partial(posterior_modes, space, log_density, gradient=gradient)
    modes = climb(starts, min(0.1, len(job.data.rows) ** -0.5))
    job.report("modes")
    if not symmetry.log_count:
        return log_density, modes
    nearby = modes[0].point + job.rng.standard_normal((64, space.size)) @ modes[0].root.T
    labelling = Labelling(symmetry, space.constrain(nearby))
    if len(modes) > 1 and not labelling.holds(draws := space.constrain(np.array([mode.point for mode in modes]))).all():
        modes = climb(space.unconstrain(labelling.relabel(draws, labelling.orders(draws, job.rng))))
    return labelling.restricted(log_density), modes
