"""The posterior from chains that sample paths: run until they agree, on quantities that no relabelling changes."""

import numpy as np
from scipy.special import log_softmax

from skmarkov._draws import joined, n_draws, take
from skmarkov._hidden.completion import Completion
from skmarkov._hidden.evidence import estimate_evidence
from skmarkov._hidden.job import JITTER, STOPPED, TOO_FEW, Fit, Job, Kept
from skmarkov._hidden.jumps import Jumps
from skmarkov._hidden.labelling import Labelling
from skmarkov._hidden.sweeps import Chains, Trace
from skmarkov._hidden.symmetry import Symmetry
from skmarkov._typing import Array, Draws
from skmarkov.inference.diagnostics import chain_worth

_DISAGREE = (
    "Independent chains do not agree (R-hat is {:.2f}), so they do not pass between the parts of the posterior. Lower "
    "`n_components` or `order`, or single out one part with `prior`, `fixed` or a few known `symbols`."
)
_R_HAT_LIMITS = 1.05, 1.2  # the looser, the fewer draws are wanted of each chain
_WARM_UP = 12, 20  # sweeps, after each of which the moves are reshaped
_LEAST_SWEEPS = 40
_MAX_DRAWS = 128  # for each effective one that is wanted
_STORED_DRAWS = 4  # the same
_STORED_NUMBERS = 2 * 10**7
_WATCHED = 512  # entries of a table of probabilities: the greatest
_RARE_COUNT = 3  # a probability whose relative error is that of fewer outcomes is faint
_FAINT_FACTOR = 10  # a faint quantity needs this many times fewer draws
_CANDIDATES = 4  # for the transitions of a kept draw, which must suit a stationary start


def sample_paths(job: Job, symmetry: Symmetry, starts: Draws, has_spare: bool) -> Fit:
    """Run chains from the `starts` in turn, of which the first is the best."""
    completion = Completion(job.model, job.data, job.rng)
    chains = Chains(completion, take(starts, np.arange(_n_chains(job, completion)) % n_draws(starts)))
    labelling = _warm_up(chains, symmetry)
    run = _Run(job, chains, labelling, has_spare or len(labelling.spare) > 0)
    trouble = run.finish()
    draws = run.trace.draws
    count = run.trace.size
    evidence = estimate_evidence(chains, labelling, run.trace, run.ess)
    kept = _redrawn(chains, run.trace.take(job.rng.choice(count, job.n_kept, replace=count < job.n_kept)))
    return Fit("sample", draws, np.full(count, 1 / count), kept, evidence, run.ess, run.n_sweeps, trouble)


def _n_chains(job: Job, completion: Completion) -> int:
    """Return more chains where a sweep is so short that the interpreter's share of it would be large."""
    dynamics = job.model.dynamics
    work = completion.n_hidden * (len(dynamics.states) + len(dynamics.edge) / 8) + 20 * job.model.space.size
    return int(np.clip(min(8 * (120_000 // work), job.min_ess // 160 * 8), 8, 32))


def _warm_up(chains: Chains, symmetry: Symmetry) -> Labelling:
    """Let the chains forget their starts, and return the labelling that they settle in."""
    for n_sweeps in _WARM_UP:
        trace = Trace.of([chains.sweep(adapts=True) for _ in range(n_sweeps)][n_sweeps // 4 :])
        labelling = Labelling(symmetry, take(trace.draws, slice(None, None, chains.count)))
        trace = chains.aligned(trace, labelling)
        labelling = Labelling(symmetry, trace.draws, chains.symbol_use(trace))
        chains.align(labelling)
        if chains.blocks is not None:
            chains.blocks.learn(trace.points, trace.use)
    return labelling


class _Run:
    """The draws so far, in one labelling. To bound the memory, only one sweep in `stride` is stored."""

    def __init__(self, job: Job, chains: Chains, labelling: Labelling, has_spare: bool) -> None:
        self.job = job
        self.has_spare = has_spare
        self.chains = chains
        self.labelling = labelling
        self.jumps: Jumps | None = None
        self.parts: list[Trace] = []
        self.stride = 1
        self.n_sweeps = 0
        self.ess = 0.0
        self.r_hat = np.inf
        self.max_r_hat = float(np.clip(1 + 2 * chains.count / job.min_ess, *_R_HAT_LIMITS))
        n_numbers = sum(parameter.fixed.size for parameter in job.model.space.values())
        n_stored = np.clip(_STORED_NUMBERS // n_numbers, 1.5 * job.min_ess, _STORED_DRAWS * job.min_ess)
        self.room = max(int(n_stored) // chains.count, 2 * _LEAST_SWEEPS)

    @property
    def trace(self) -> Trace:
        return self.parts[0]

    def finish(self) -> str | None:
        """Sweep until the draws are worth enough, or cannot hope to be; then return the trouble, if any."""
        wanted = self.job.min_ess
        most = max(_MAX_DRAWS * wanted // self.chains.count, 20 * _LEAST_SWEEPS)
        planned = max(int(1.25 * wanted / self.chains.count), _LEAST_SWEEPS)
        while self._extend(planned):
            if self.ess >= wanted and self.r_hat <= self.max_r_hat:
                return None
            shortfall = max(wanted / self.ess, (self.r_hat - 1) / (self.max_r_hat - 1))
            if self.n_sweeps >= most or (self.n_sweeps > most / 8 and shortfall * self.n_sweeps > 2 * most):
                return _DISAGREE.format(self.r_hat) if self.r_hat > self.max_r_hat else TOO_FEW.format(self.ess)
            planned = min(int(self.n_sweeps * np.clip(1.1 * shortfall, 1.25, 2.5)), most)
            if shortfall > 1.5:
                self._reshape()
        return STOPPED

    def _reshape(self) -> None:
        """Let slow chains learn better moves from the later half of their draws."""
        later = self.trace.take(slice(self.trace.size // 2, None))
        self.chains.align(self.labelling)
        if self.chains.blocks is not None:
            self.chains.blocks.learn(later.points, later.use)
        self.jumps = Jumps.if_useful(self.chains, self.labelling, later, self.n_sweeps * self.chains.count / self.ess)

    def _extend(self, n_sweeps: int) -> bool:
        """Sweep on, up to this many times in all, and measure the draws. Return False if a callback stopped it."""
        while self.parts and n_sweeps > 2 * self.stride * self.room:
            self.stride *= 2
            self.parts = [self._sweeps(slice(None, None, 2))]
        fresh = []
        is_stopped = False
        while self.n_sweeps < n_sweeps and not is_stopped:
            for _ in range(self.stride):
                visited = self.chains.sweep()
                self.n_sweeps += 1
                if self.jumps is not None:
                    self.jumps.offer()
            fresh.append(visited)
            is_stopped = len(fresh) % _LEAST_SWEEPS == 0 and self.job.report("sweeps")
        self.parts = [Trace.of([*self.parts, self.chains.aligned(Trace.of(fresh), self.labelling)])]
        self._measure()
        return not is_stopped

    def _sweeps(self, which: slice) -> Trace:
        return self.trace.take(np.arange(self.trace.size).reshape(-1, self.chains.count)[which].ravel())

    def _measure(self) -> None:
        """Measure the draws' worth, and drop their first half if that raises it, as the starts were not forgotten."""
        watched, is_faint = _watched(self.chains.completion, self.trace, self.has_spare)
        watched = watched.reshape(-1, self.chains.count, watched.shape[1])
        self.ess, self.r_hat = _worth(watched, is_faint)
        if self.r_hat > self.max_r_hat and len(watched) >= 2 * _LEAST_SWEEPS:
            later = slice(len(watched) // 2, None)
            if (worth := _worth(watched[later], is_faint))[0] > 1.5 * self.ess:
                self.ess, self.r_hat = worth
                self.parts = [self._sweeps(later)]


def _watched(completion: Completion, trace: Trace, has_spare: bool) -> tuple[Array, Array]:
    """Return the quantities (N, Q) on which the chains must agree, and which of them (Q,) the data say little about.

    Those are the probabilities of outcomes that hardly occur, and all moves if a spare symbol may share them out.
    """
    columns = [trace.log_partition[:, None]]
    for name, where in completion.rest.slices.items():
        is_mixed = any(dim.endswith("component") for dim in completion.rest[name].dims)  # which may swap places
        columns.append(
            np.sort(trace.draws[name], axis=2).reshape(trace.size, -1) if is_mixed else trace.points[:, where]
        )
    is_faint = [np.zeros(column.shape[1], bool) for column in columns]
    for name in completion.priors:
        entries = trace.draws[name].reshape(trace.size, -1)
        entries = entries[:, np.argsort(-entries.mean(0))[:_WATCHED]]
        columns.append(np.cbrt(entries))
        is_rare = entries.var(0) * _RARE_COUNT > np.minimum(entries.mean(0), 1 - entries.mean(0)) ** 2
        is_faint.append(is_rare | (has_spare and name not in completion.codes))
    return np.hstack(columns), np.concatenate(is_faint)


def _worth(watched: Array, is_faint: Array) -> tuple[float, float]:
    """Return the least effective size, in which a faint quantity's counts several times; and the others' R-hat."""
    sizes, r_hats = chain_worth(watched)
    return float(np.min(sizes * np.where(is_faint, _FAINT_FACTOR, 1))), float(r_hats[~is_faint].max())


def _redrawn(chains: Chains, trace: Trace) -> Kept:
    """Draw afresh near some draws, from a known density, so that the certificate holds even if no chain has mixed."""
    batches = trace.batches(chains.count)
    fresh, log_ratios = zip(*(_redraw(chains, batch) for batch in batches), strict=True)
    return Kept(joined(fresh), np.full(trace.size, 1 / trace.size), float(np.concatenate(log_ratios).mean()))


def _redraw(chains: Chains, trace: Trace) -> tuple[Draws, Array]:
    """Jitter the coordinates, and draw the probabilities given a path; also return log(density / prior) (m,)."""
    completion, rng = chains.completion, chains.rng
    paths = completion.draw_paths(trace.draws)
    counts = completion.counts(paths)
    points = trace.points
    log_ratios = np.zeros(len(points))
    if chains.blocks is not None:
        points, log_ratios = chains.blocks.jitter(points, completion.use(paths), JITTER)
        log_ratios -= completion.rest.log_density(points)
    n_candidates = _CANDIDATES if completion.has_stationary_start else 1
    candidates = [completion.joined(points, completion.draw_probabilities(counts)) for _ in range(n_candidates)]
    log_chances = log_softmax([completion.log_start(candidate, paths) for candidate in candidates], axis=0)
    chosen = (log_chances + rng.gumbel(size=log_chances.shape)).argmax(0) * len(points) + np.arange(len(points))
    fresh = take(joined(candidates), chosen)
    return fresh, log_ratios + completion.log_gain(fresh, counts) + np.log(n_candidates) + log_chances.ravel()[chosen]
