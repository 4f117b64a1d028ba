"""Priors on rows of probabilities that stay in closed form once the outcomes are counted.

Arrays are (m, rows, outcomes), draws first. `logs` are the log shares of each row's free entries, and densities are
those of their log ratios.
"""

from typing import Protocol

import numpy as np
from scipy.special import gammaln, softmax

from skmarkov._draws import log_sum_exp
from skmarkov._typing import Array

NEVER = -1e300  # the log share of an entry that is not free


class RowPrior(Protocol):
    """What a conjugate prior offers."""

    def log_density(self, logs: Array) -> Array:
        """Return the log density (m,)."""

    def log_evidence(self, counts: Array) -> Array:
        """Return the log probability (m,) of a sequence of outcomes with these counts."""

    def draw(self, counts: Array, rng: np.random.Generator) -> Array:
        """Draw log shares from the posterior given the counts."""

    def mean(self, counts: Array) -> Array:
        """Return the posterior mean of the shares given the counts."""


class DirichletMixture:
    """Dirichlet rows that share one of G equally likely `concentrations`, which broadcast to (G, rows, outcomes)."""

    def __init__(self, free: Array, concentrations: Array) -> None:
        self.free = free
        self.concentrations = np.where(free, concentrations, 1.0)
        self.weights = free * self.concentrations
        self.totals = self.weights.sum(2) + ~free.any(1)
        self.log_norms = gammaln(self.concentrations).sum((1, 2)) - gammaln(self.totals).sum(1)
        self.symmetric = concentrations[:, 0] if concentrations[0].size == 1 else None

    def _log_densities(self, logs: Array) -> Array:
        """Return the log density (G, m) under each of the concentrations."""
        return self.weights.reshape(len(self.weights), -1) @ logs.reshape(len(logs), -1).T - self.log_norms[:, None]

    def log_density(self, logs: Array) -> Array:
        return log_sum_exp(self._log_densities(logs)) - np.log(len(self.weights))

    def _log_evidences(self, counts: Array) -> Array:
        """Return the log evidence (G, m) under each of the concentrations."""
        counts = self.free * counts
        falls = _log_rising(self.totals[:, None], counts.sum(2)).sum(2)
        if self.symmetric is None:
            return _log_rising(self.concentrations[:, None], counts).sum((2, 3)) - falls
        is_seen = counts > 0  # then all that matters is how many entries have each count
        values, which = np.unique(counts[is_seen], return_inverse=True)
        draw = np.arange(len(counts)).repeat(is_seen.sum((1, 2)))
        tally = np.bincount(which * len(counts) + draw, minlength=len(values) * len(counts)).reshape(-1, len(counts))
        return _log_rising(self.symmetric, values) @ tally - falls

    def log_evidence(self, counts: Array) -> Array:
        return log_sum_exp(self._log_evidences(counts)) - np.log(len(self.weights))

    def draw(self, counts: Array, rng: np.random.Generator) -> Array:
        chosen = np.zeros(1, np.intp)
        if len(self.weights) > 1:
            chosen = (self._log_evidences(counts) + rng.gumbel(size=(len(self.weights), len(counts)))).argmax(0)
        shapes = self.concentrations[chosen] + counts
        # A Gamma(a) is a Gamma(a + 1) times U^(1/a), whose log cannot underflow.
        logs = np.log(rng.standard_gamma(shapes + 1)) - rng.standard_exponential(shapes.shape) / shapes
        return normalised(logs, self.free)

    def mean(self, counts: Array) -> Array:
        counts = self.free * counts
        chances = softmax(self._log_evidences(counts), axis=0)[..., None] / (self.totals[:, None] + counts.sum(2))
        return np.einsum("gmr,grk->mrk", chances, self.weights) + chances.sum(0)[..., None] * counts


class StayOrMove:
    """Rows in which the chance to stay is independent of the destination of a move.

    `stays` (rows, outcomes) marks at most one entry in a row. It is Beta(k, 1), where all rows share one k of
    `stickiness` (G,). All destinations share one of the `concentrations` (H,).
    """

    def __init__(self, free: Array, stays: Array, stickiness: Array, concentrations: Array) -> None:
        self.stays = free & stays
        self.moves = free & ~stays
        betas = np.c_[stickiness, np.ones(len(stickiness))]
        self.choice = DirichletMixture(np.c_[self.stays.any(1), self.moves.any(1)], betas[:, None])
        self.destination = DirichletMixture(self.moves, concentrations[:, None, None])

    def _choices(self, counts: Array) -> Array:
        return np.stack([(counts * self.stays).sum(2), (counts * self.moves).sum(2)], axis=2)

    def _split(self, logs: Array) -> tuple[Array, Array]:
        """Return the log shares of staying and moving (m, rows, 2), and those of the destinations."""
        of_moving = log_sum_exp(np.where(self.moves, logs, NEVER), axis=2)
        return np.stack([(logs * self.stays).sum(2), of_moving], axis=2), logs - of_moving[..., None]

    def log_density(self, logs: Array) -> Array:
        of_choice, of_destination = self._split(logs)
        return self.choice.log_density(of_choice) + self.destination.log_density(of_destination)

    def log_evidence(self, counts: Array) -> Array:
        return self.choice.log_evidence(self._choices(counts)) + self.destination.log_evidence(counts)

    def draw(self, counts: Array, rng: np.random.Generator) -> Array:
        choice = self.choice.draw(self._choices(counts), rng)
        return np.where(self.stays, choice[..., :1], choice[..., 1:] + self.destination.draw(counts, rng))

    def mean(self, counts: Array) -> Array:
        choice = self.choice.mean(self._choices(counts))
        return np.where(self.stays, choice[..., :1], choice[..., 1:] * self.destination.mean(counts))


def _log_rising(start: Array, count: Array) -> Array:
    """Return the log of start * (start + 1) * ..., with `count` factors."""
    return gammaln(start + count) - gammaln(start)


def normalised(logs: Array, free: Array) -> Array:
    """Return the log shares of the free entries, from logarithms that need not be normalised."""
    logs = np.where(free, logs, NEVER)
    logs -= logs.max(2, keepdims=True)
    return logs - np.log(np.exp(logs).sum(2, keepdims=True))
