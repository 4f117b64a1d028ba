"""log Z from the draws of the path sampler, by bridge sampling in one labelling.

Where the paths are fairly certain, the conjugate parameters are summed out, however many they are, and the bridge is
between laws of the path. Where the paths are uncertain, they are summed out instead.
"""

from collections.abc import Callable, Iterator

import numpy as np

from skmarkov._draws import take
from skmarkov._hidden.completion import Paths
from skmarkov._hidden.labelling import Labelling
from skmarkov._hidden.sweeps import Chains, Trace
from skmarkov._typing import Array, Draws
from skmarkov.inference.blocks import Blocks
from skmarkov.inference.evidence import Evidence, bridge
from skmarkov.inference.proposal import StudentMixture

_GOOD_ERROR = 0.25  # nats
_FAIR_ERROR = 0.5
_FIRST_DRAWS = 128
_DEAR_PASS = 3 * 10**5  # edge updates, below which more draws are cheap enough to be worth having
_MAX_FITTED = 80  # coordinates, past which the draws are too few to fit a whole covariance
_MAX_CHARTED = 300

LogRatios = Callable[[Trace], tuple[Array, Array]]  # at these draws, and at as many from the guide


def estimate_evidence(chains: Chains, labelling: Labelling, trace: Trace, ess: float) -> Evidence:
    """Fit guides to the draws of half the chains, and bridge to those of the others, until one bridge is good."""
    fitted = trace.take(slice(0, None, 2))
    held_out = trace.take(1 + 2 * chains.rng.permutation(trace.size // 2)[: max(int(ess / 2), 2 * _FIRST_DRAWS)])
    work = len(chains.completion.rows) * len(chains.completion.model.dynamics.edge) + 100 * trace.points.shape[1]
    wanted_error = min(_GOOD_ERROR * np.sqrt(work / _DEAR_PASS), _GOOD_ERROR) * min(1, np.sqrt(1000 / ess))
    best = Evidence(np.nan, np.inf)
    for log_ratios in _bridges(chains, labelling, fitted):
        evidence = _cross(log_ratios, held_out, ess / 2, wanted_error)
        best = min(evidence, best, key=lambda estimate: estimate.error)
        if best.error < _FAIR_ERROR:
            break
    return best._replace(value=best.value + labelling.log_count)


def _bridges(chains: Chains, labelling: Labelling, fitted: Trace) -> Iterator[LogRatios]:
    size = chains.completion.model.space.size
    if size <= _MAX_FITTED / 2:
        yield _over_parameters(chains, labelling, fitted)
    yield _OverPaths(chains, labelling, fitted)
    if _MAX_FITTED / 2 < size <= _MAX_CHARTED:
        yield _over_parameters(chains, labelling, fitted)


def _cross(log_ratios: LogRatios, trace: Trace, ess: float, wanted_error: float) -> Evidence:
    """Use twice as many of the draws, which are worth `ess`, until the error is small enough."""
    at_own = at_guides = np.empty(0)
    while True:
        own, guides = log_ratios(trace.take(slice(len(at_own), max(2 * len(at_own), _FIRST_DRAWS))))
        at_own = np.r_[at_own, own]
        at_guides = np.r_[at_guides, guides]
        value, error = bridge(at_own, at_guides)
        error *= np.sqrt(max(len(at_own) / ess, 1))
        if error < wanted_error or len(at_own) == trace.size:
            return Evidence(value, float(error))


def _over_parameters(chains: Chains, labelling: Labelling, fitted: Trace) -> LogRatios:
    model = chains.completion.model
    guide = StudentMixture.fit(chains.completion.charted(fitted.points, fitted.draws), chains.rng)
    log_density = labelling.restricted(model.log_posterior(chains.completion.data))

    def log_ratios(trace: Trace) -> tuple[Array, Array]:
        points = np.vstack([chains.completion.charted(trace.points, trace.draws), guide.draw(trace.size, chains.rng)])
        at_own, at_guides = np.split(log_density(points) - guide.log_density(points), 2)
        return at_own, at_guides

    return log_ratios


class _OverPaths:
    """The guide that draws the rest, then a path under the mean probabilities, then the probabilities given it."""

    def __init__(self, chains: Chains, labelling: Labelling, fitted: Trace) -> None:
        self.completion = completion = chains.completion
        self.labelling = labelling
        self.batch = chains.count
        self.means = {name: fitted.draws[name].mean(0, keepdims=True) for name in completion.priors}
        self.guide: Blocks | StudentMixture | None = chains.blocks
        if 0 < completion.rest.size <= _MAX_FITTED:
            self.guide = StudentMixture.fit(fitted.points, chains.rng)

    def __call__(self, trace: Trace) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):  # a far-flung draw of the guide may overflow, and then has no weight
            pairs = np.hstack(
                [(self._at_own(batch), self._at_guides(batch.size)) for batch in trace.batches(self.batch)]
            )
        at_own, at_guides = np.where(pairs < np.inf, pairs, -np.inf)
        return at_own, at_guides

    def _at_means(self, points: Array) -> Draws:
        return self.completion.joined(points, take(self.means, [0] * len(points)))

    def _at_own(self, trace: Trace) -> Array:
        completion, (draws, points, *_) = self.completion, trace
        log_partition = completion.log_partition(self._at_means(points))
        paths = completion.draw_paths(draws)._replace(log_partition=log_partition)
        return self._log_ratio(points, draws, paths, completion.counts(paths))

    def _at_guides(self, count: int) -> Array:
        completion = self.completion
        points = np.empty((count, 0)) if self.guide is None else self.guide.draw(count, completion.rng)
        paths = completion.draw_paths(self._at_means(points))
        counts = completion.counts(paths)
        draws = completion.joined(points, completion.draw_probabilities(counts))
        return np.where(self.labelling.holds(draws), self._log_ratio(points, draws, paths, counts), -np.inf)

    def _log_ratio(self, points: Array, draws: Draws, paths: Paths, counts: Draws) -> Array:
        """Return log(posterior / guide) (m,), where `paths` hold log Z under the mean probabilities."""
        completion, at_means = self.completion, self._at_means(points)
        of_start = completion.log_start(draws, paths) - completion.log_start(at_means, paths)
        of_rest = 0.0 if self.guide is None else completion.rest.log_density(points) - self.guide.log_density(points)
        return paths.log_partition - completion.log_gain(at_means, counts) + of_start + of_rest
