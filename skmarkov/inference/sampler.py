"""Weighted draws from a log density: importance sampling, bridged by tempered SMC when its weights are uneven."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from skmarkov._draws import log_sum_exp
from skmarkov._typing import Array
from skmarkov.inference.modes import LogDensity, Mode
from skmarkov.inference.proposal import StudentMixture

_PILOT = 400
_LEAST_EFFICIENCY = 0.2
_LEAST_ADAPTED_EFFICIENCY = 0.1
_MAX_REFITS = 4
_MAX_STAGES = 40
_LEAST_SWEEPS = 2
_MAX_SWEEPS = 40  # at one stage
_ALL_SWEEPS = 50, 200  # at all stages together: the more, the more draws are wanted


class Particles(NamedTuple):
    """Weighted draws from a density, and an estimate of the log of its integral, with its standard `error`.

    `points` is (m, d). `weights` (m,) sum to 1, and `values` (m,) is the log density at the points. They are worth
    `ess` independent draws. `n_iter` counts the stages of the bridge or the proposals of importance sampling.
    """

    points: Array
    weights: Array
    values: Array
    log_evidence: float
    error: float
    ess: float
    converged: bool
    n_iter: int


def sample_posterior(
    log_density: LogDensity,
    modes: list[Mode],
    min_ess: int,
    rng: np.random.Generator,
    report: Callable[[str], bool] = lambda stage: False,
    further_parts: Callable[[], list[Mode]] = list,
) -> Particles:
    """Draw from `log_density`, starting around its `modes`, until the draws are worth `min_ess` independent ones.

    Only if the modes prove to be a poor guide is `further_parts` called, for more places to start from. `report` names
    each stage, and returns whether to stop.
    """
    weighted = ImportanceSampler(log_density, modes, rng)
    if (particles := weighted.run(min_ess, report)) is not None:
        return particles
    if parts := further_parts():
        return sample_posterior(log_density, modes + parts, min_ess, rng, report)
    if (particles := weighted.adapt(min_ess, report)) is not None:
        return particles
    # A draw of density zero is of no use to the bridge, so we draw more, and leave it out but for its count.
    n_wanted = max(2 * min_ess, 1000) / max(np.isfinite(weighted.values).mean(), 0.05)
    weighted.add(max(n_wanted - len(weighted.values), 1))
    if (is_inside := np.isfinite(weighted.values)).sum() < 10:
        raise ValueError("The posterior density is zero at nearly every draw; check `prior`, `fixed` and the loss.")
    bridge = _Bridge(log_density, weighted.proposal, weighted.points[is_inside], weighted.values[is_inside], rng)
    result = bridge.cross(min_ess, report)
    return result._replace(log_evidence=result.log_evidence + float(np.log(is_inside.mean())))


class ImportanceSampler:
    """Independent draws from Student-t distributions at the `modes` of a density, with its `values` there."""

    def __init__(self, log_density: LogDensity, modes: list[Mode], rng: np.random.Generator) -> None:
        self.log_density = log_density
        self.proposal = StudentMixture.at(modes)
        self.rng = rng
        self._clear()

    def _clear(self) -> None:
        self.points = np.empty((0, self.proposal.centres.shape[1]))
        self.values = np.empty(0)
        self.log_weights = np.empty(0)

    def add(self, n_draws: float) -> None:
        """Draw some more."""
        fresh = self.proposal.draw(int(n_draws), self.rng)
        values = self.log_density(fresh)
        self.points = np.r_[self.points, fresh]
        self.values = np.r_[self.values, values]
        self.log_weights = np.r_[self.log_weights, values - self.proposal.log_density(fresh)]

    def adapt(self, min_ess: int, report: Callable[[str], bool]) -> Particles | None:
        """After `run` has failed, refit the proposal to all the weighted draws so far, and try again a few times."""
        at_modes, size = self.proposal, self.points.shape[1]
        points, log_weights = self.points[:0], self.log_weights[:0]
        for n_refits in range(1, _MAX_REFITS + 1):
            points = np.r_[points, self.points]
            log_weights = np.r_[log_weights, self.log_weights]
            n_heaviest = 3 * n_refits * (size + 4)
            if np.isfinite(log_weights).sum() < 2 * n_heaviest:
                return None
            # The heaviest draws count alike, so that the fit rests on enough of them, and leans to where it fell short.
            weights = np.exp(np.minimum(log_weights - np.sort(log_weights)[-n_heaviest], 0))
            fitted = StudentMixture.fit(points[resample(weights, min(len(points), 2000), self.rng)], self.rng)
            self.proposal = fitted.widened(1.1, at_modes, 0.1)
            self._clear()
            least = _LEAST_EFFICIENCY if n_refits < _MAX_REFITS - 1 else _LEAST_ADAPTED_EFFICIENCY
            if particles := self.run(min_ess, report, _PILOT + 40 * size, least):
                return particles._replace(n_iter=1 + n_refits)
        return None

    def run(
        self, min_ess: int, report: Callable[[str], bool], n_first: int = _PILOT, least: float = _LEAST_EFFICIENCY
    ) -> Particles | None:
        """Draw until the draws are worth `min_ess`. Return None as soon as less than a share `least` are effective."""
        self.add(n_first)
        while True:
            count = len(self.points)
            ess = effective_size(self.log_weights)
            is_stopped = report("importance sampling")
            if ess <= least * count:
                return None
            if ess >= min_ess or is_stopped:
                total = log_sum_exp(self.log_weights)
                weights = np.exp(self.log_weights - total)
                error = np.sqrt(max(1 / ess - 1 / count, 0))
                return Particles(
                    self.points, weights, self.values, total - np.log(count), error, ess, ess >= min_ess, 1
                )
            self.add(8 * np.ceil((1.02 * min_ess / ess - 1) * count / 8))


def effective_size(log_weights: Array) -> float:
    """Return how many equally weighted draws these weights are worth."""
    if log_weights.max() == -np.inf:
        return 0.0
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.sum() ** 2 / (weights @ weights))


def resample(weights: Array, size: int, rng: np.random.Generator) -> Array:
    """Return `size` sorted indices by systematic resampling, so that each appears in proportion to its weight."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges / edges[-1], (np.arange(size) + rng.random()) / size, side="right")


class _Bridge:
    """Particles on their way from the proposal q to the target p, through the densities q^(1 - t) p^t."""

    def __init__(
        self, log_density: LogDensity, proposal: StudentMixture, points: Array, values: Array, rng: np.random.Generator
    ) -> None:
        self.log_density, self.proposal, self.rng = log_density, proposal, rng
        shuffled = rng.permutation(len(points))
        self.points, self.values = points[shuffled], values[shuffled]
        self.baseline = proposal.log_density(self.points)
        self.temperature, self.log_evidence, self.stride = 0.0, 0.0, 0.5
        # Particles with one ancestor are correlated until they move: `memory` is what is left of that ancestor.
        self.family, self.memory = np.arange(len(points)), np.ones(len(points))

    def cross(self, min_ess: int, report: Callable[[str], bool]) -> Particles:
        """Reweight, resample and move until the temperature is 1."""
        n_points = len(self.points)
        is_stopped = False
        variance = 0.0
        n_left = int(np.clip(min_ess / 5, *_ALL_SWEEPS))
        is_hurried = False
        for n_iter in range(1, _MAX_STAGES + 1):
            variance += 1 / self._ess()  # each stage's weights have a relative variance of 1 or less
            self._reweight(must_finish=is_stopped or n_iter == _MAX_STAGES)
            is_last = self.temperature == 1
            is_hurried |= n_left < _LEAST_SWEEPS or n_iter == _MAX_STAGES
            if is_last:
                self._move(max(min_ess, 0.6 * n_points), max(n_left, _LEAST_SWEEPS))
            else:
                n_left -= self._move(0.6 * n_points, int(np.clip(n_left // 4, _LEAST_SWEEPS, _MAX_SWEEPS)))
            is_stopped = report("bridge")
            if is_last:
                break
        ess, weights = self._ess(), np.full(n_points, 1 / n_points)
        is_good = ess >= min_ess and not is_hurried
        return Particles(self.points, weights, self.values, self.log_evidence, variance**0.5, ess, is_good, n_iter)

    def _reweight(self, must_finish: bool) -> None:
        """Raise the temperature as far as keeps half the effective size, and resample."""
        gaps, rise = self.values - self.baseline, 1 - self.temperature
        wanted = len(gaps) / 2
        if must_finish or effective_size(rise * gaps) >= wanted:
            self.temperature = 1.0
        else:
            rise = np.exp(brentq(lambda x: effective_size(np.exp(x) * gaps) - wanted, -720, np.log(rise), xtol=0.01))
            self.temperature = min(self.temperature + rise, 1.0)
        total = log_sum_exp(rise * gaps)
        self.log_evidence += float(total - np.log(len(gaps)))
        parents = resample(np.exp(rise * gaps - total), len(gaps), self.rng)
        self.points, self.values, self.baseline = self.points[parents], self.values[parents], self.baseline[parents]
        self.family = np.where(self.memory > 0.5, self.family, -1 - np.arange(len(gaps)))[parents]
        self.family, self.memory = np.unique(self.family, return_inverse=True)[1], np.ones(len(gaps))

    def _ess(self) -> float:
        shared = np.bincount(self.family, self.memory)
        return float(len(self.memory) ** 2 / (len(self.memory) + shared @ shared - self.memory @ self.memory))

    def _move(self, wanted_ess: float, max_sweeps: int) -> int:
        """Take Metropolis steps, fresh draws and short strides in turn, until enough is forgotten; return how many."""
        middle = len(self.points) // 2
        for sweep in range(max_sweeps):
            if sweep % 10 == 0:  # each half moves by a fit to the other, since a fit to itself would favour its points
                guides = [StudentMixture.fit(half, self.rng) for half in (self.points[middle:], self.points[:middle])]
            is_fresh, candidates, correction = sweep % 2 == 0, [], []
            for guide, half in zip(guides, (self.points[:middle], self.points[middle:]), strict=True):
                if is_fresh:
                    candidates.append(self.rng.permutation(guide.draw(len(half), self.rng)))
                else:
                    candidates.append(guide.step(half, self.stride, self.rng))
                correction.append(guide.log_density(half) - guide.log_density(candidates[-1]))
            accepted = self._accept(np.vstack(candidates), np.concatenate(correction))
            self.memory[accepted] *= 0.0 if is_fresh else np.sqrt(1 - self.stride**2)
            if not is_fresh:
                self.stride = min(1.0, self.stride * np.exp(2 * (accepted.mean() - 0.3)))
            if sweep and self._ess() >= wanted_ess:
                break
        return sweep + 1

    def _accept(self, candidates: Array, correction: Array) -> Array:
        values, baseline = self.log_density(candidates), self.proposal.log_density(candidates)
        gain = self.temperature * (values - self.values) + (1 - self.temperature) * (baseline - self.baseline)
        accepted = gain + correction > -self.rng.exponential(size=len(gain))
        self.points[accepted], self.values[accepted] = candidates[accepted], values[accepted]
        self.baseline[accepted] = baseline[accepted]
        return accepted
