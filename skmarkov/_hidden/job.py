"""What every way to compute the Gibbs posterior is given, and what it returns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skmarkov._core.model import JointModel
from skmarkov._core.observations import Observations
from skmarkov._draws import n_draws, take
from skmarkov._hidden.symmetry import Symmetry
from skmarkov._typing import Array, Draws
from skmarkov.inference.evidence import Evidence
from skmarkov.inference.sampler import resample

IMPOSSIBLE = (
    "The data are impossible under every parameter: they, or the known `symbols`, need a forbidden word or a step "
    "that `fixed` gives probability 0. Allow that step, or use a loss that admits noise, such as 'zero_one'."
)
STOPPED = "A callback stopped the fit, so its intervals may be wrong."
TOO_FEW = (
    "The draws are worth only {:.0f} independent ones, and may miss part of the posterior. The data may not support "
    "this many parameters: lower `n_components` or `order`, or give a narrower `prior`."
)
JITTER = 0.25  # in posterior widths: it gives a chain's draw a known density, and adds 6% to the variance

Report = Callable[[str], bool]  # names a finished stage, and returns whether a callback has asked to stop


class Kept(NamedTuple):
    """The few `draws`, with `weights`, on which predictions and the certificate rest.

    `divergence` is their mean log ratio of the density that they were drawn from to the prior.
    """

    draws: Draws
    weights: Array
    divergence: float


class Fit(NamedTuple):
    """Weighted draws that are worth `ess` independent ones, with the estimate of log Z.

    `trouble` is None if the draws can be trusted, and otherwise says why not. `elbo` is given if they come from an
    approximation.
    """

    method: str
    draws: Draws
    weights: Array
    kept: Kept
    evidence: Evidence
    ess: float
    n_iter: int = 1
    trouble: str | None = None
    elbo: float | None = None

    def sorted(self, symmetry: Symmetry) -> "Fit":
        """Put the symbols of all draws in the order of their posterior means."""
        if not symmetry.log_count:
            return self
        count = len(self.weights)
        both = {name: np.concatenate([values, self.kept.draws[name]]) for name, values in self.draws.items()}
        both = symmetry.sort(both, np.r_[self.weights, np.zeros(n_draws(self.kept.draws))])
        kept = self.kept._replace(draws=take(both, np.arange(count, n_draws(both))))
        return self._replace(draws=take(both, slice(count)), kept=kept)


class Job(NamedTuple):
    """What every method needs."""

    model: JointModel
    data: Observations
    is_label: Array
    min_ess: int
    rng: np.random.Generator
    report: Report

    @property
    def n_kept(self) -> int:
        """Averaging this many draws errs by at most 1/5 of a posterior spread that itself falls as 1 / sqrt(n)."""
        return 8 * int(np.clip(1000 / np.sqrt(len(self.data.rows)), 4, 32))

    def thin(self, weights: Array) -> tuple[Array, Array]:
        """Return the indices and weights of the draws to keep."""
        if np.count_nonzero(weights) <= self.n_kept:
            return np.flatnonzero(weights), weights[weights > 0]
        shuffled = self.rng.permutation(len(weights))
        kept, copies = np.unique(shuffled[resample(weights[shuffled], self.n_kept, self.rng)], return_counts=True)
        return kept, copies / self.n_kept
