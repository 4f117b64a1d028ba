"""The posterior over context trees, by the recursions of Kontoyiannis and others (arXiv 2007.14900).

A node is a context, and its children add one older label. Each node above the greatest depth is a leaf with prior
probability 1 - 2 ** (1 - n_labels), and each leaf has its own Dirichlet row. Only the nodes seen take any work.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import digamma, gammaln

from skmarkov._typing import Array, Draws
from skmarkov.models.backoff import Backoff
from skmarkov.models.conjugate import ConjugateLaw, sample_rows
from skmarkov.models.contexts import Contexts
from skmarkov.models.words import Counts, Tally

CONCENTRATIONS = 2.0 ** -np.arange(8)  # of each entry of a leaf's row; the data choose one


class Layer(NamedTuple):
    """The nodes of one depth: their `contexts` and `totals`, and their `words`, each with its node in `rows`."""

    words: Tally
    contexts: Array
    rows: Array
    totals: Array
    parents: Array  # each node's place in the layer above


def layers_of(steps: Tally, n_labels: int) -> list[Layer]:
    """Return the layers of the nodes seen, root first."""
    tallies = [steps]
    while tallies[0].length > 1:
        tallies.insert(0, tallies[0].suffixes(n_labels))
    layers: list[Layer] = []
    for depth, words in enumerate(tallies):
        contexts, rows = np.unique(words.keys // n_labels, return_inverse=True)
        parents = np.searchsorted(layers[-1].contexts, contexts % n_labels ** (depth - 1)) if depth else contexts
        layers.append(Layer(words, contexts, rows, np.bincount(rows, words.counts), parents))
    return layers


@dataclass(frozen=True, eq=False)
class Trees:
    """All trees on some `layers`, weighed by their likelihood to the power `alpha`."""

    layers: list[Layer]
    n_labels: int
    concentration: float
    alpha: float = 1.0

    @classmethod
    def best(cls, steps: Tally, n_labels: int) -> "Trees":
        """Return the trees under the concentration with the greatest evidence."""
        layers = layers_of(steps, n_labels)
        candidates = (cls(layers, n_labels, float(concentration)) for concentration in CONCENTRATIONS)
        return max(candidates, key=lambda trees: trees.log_evidence)

    @property
    def _log_priors(self) -> tuple[float, float]:
        """Of a node's being a leaf, and of its being split."""
        log_split = min(1 - self.n_labels, -1) * np.log(2)
        return np.log1p(-np.exp(log_split)), log_split

    def _own(self, layer: Layer) -> Array:
        return self.concentration + self.alpha * layer.words.counts

    def _totals(self, layer: Layer) -> Array:
        return self.n_labels * self.concentration + self.alpha * layer.totals

    def _as_leaves(self, layer: Layer) -> Array:
        """Return the log evidence of each node's steps, if they share one row."""
        of_words = np.bincount(layer.rows, gammaln(self._own(layer)) - gammaln(self.concentration))
        return of_words + gammaln(self.n_labels * self.concentration) - gammaln(self._totals(layer))

    def _upwards(self, combine: Any, unseen: float) -> tuple[float, list[Array]]:
        """Sum or maximise over the trees, from the deepest layer up. `unseen` is what an unseen inner node weighs.

        Returns the log of the result, and each node's log odds of being a leaf if it is in the tree.
        """
        log_leaf, log_split = self._log_priors
        values = self._as_leaves(self.layers[-1])
        odds = [np.full(len(values), np.inf)]
        for layer, below in zip(self.layers[-2::-1], self.layers[:0:-1], strict=True):
            as_leaf = log_leaf + self._as_leaves(layer)
            as_split = log_split + np.bincount(below.parents, values)
            if below is not self.layers[-1]:
                as_split += unseen * (self.n_labels - np.bincount(below.parents))
            values = combine(as_leaf, as_split)
            odds.insert(0, as_leaf - as_split)
        return float(values[0]), odds

    @cached_property
    def _summed(self) -> tuple[float, list[Array]]:
        return self._upwards(np.logaddexp, 0.0)

    @property
    def log_evidence(self) -> float:
        return self._summed[0]

    @property
    def stops(self) -> list[Array]:
        """Each node's probability of being a leaf, if it is in the tree."""
        return [np.exp(-np.logaddexp(0, -odds)) for odds in self._summed[1]]

    def _downwards(self, stops: list[Array]) -> list[Array]:
        """Turn chances (..., n_nodes) of being a leaf if reached into chances of being a leaf."""
        leaves = []
        passing = np.ones((*stops[0].shape[:-1], 1))
        for layer, stop in zip(self.layers, stops, strict=True):
            reached = passing[..., layer.parents]
            leaves.append(reached * stop)
            passing = reached * (1 - stop)
        return leaves

    @cached_property
    def leaves(self) -> list[Array]:
        """Each node's probability of being a leaf."""
        return self._downwards(self.stops)

    def most_probable(self) -> list[Array]:
        """Tell which nodes are the leaves of the most probable tree."""
        odds = self._upwards(np.maximum, self._log_priors[0])[1]
        return [leaf > 0 for leaf in self._downwards([(each >= 0).astype(float) for each in odds])]

    def _along(self, words: Array, values: list[Array]) -> Array:
        """Sum, over the depths, the value of the word of that depth with which each of the longest `words` ends."""
        places = (np.searchsorted(each.words.keys, words % self.n_labels**each.words.length) for each in self.layers)
        return np.sum([value[place] for value, place in zip(values, places, strict=True)], axis=0)

    def mean_logs(self, words: Array) -> Array:
        """Return the posterior mean of the log probability of each word, which must have been seen."""
        values = [
            leaf[layer.rows] * (digamma(self._own(layer)) - digamma(self._totals(layer))[layer.rows])
            for layer, leaf in zip(self.layers, self.leaves, strict=True)
        ]
        return self._along(words, values)

    def left_out_score(self) -> float:
        """Return the log probability of the steps, each given all the others: a harmonic mean over the trees."""
        values = [
            leaf[layer.rows] * (self._totals(layer)[layer.rows] - 1) / (self._own(layer) - 1)
            for layer, leaf in zip(self.layers, self.leaves, strict=True)
        ]
        steps = self.layers[-1].words
        return float(-steps.counts @ np.log(self._along(steps.keys, values)))

    def means(self, scale: float) -> Backoff:
        """Return `scale` times the posterior mean after any context.

        That is the uniform law, plus each node's departure from it in proportion to its chance of being the leaf.
        """
        means = None
        for layer, leaf in zip(self.layers, self.leaves, strict=True):
            shares = scale * leaf * self.alpha / self._totals(layer)
            own = replace(layer.words, counts=shares[layer.rows] * layer.words.counts)
            flat = np.append(-shares * layer.totals / self.n_labels, 0.0)
            lean = np.full(len(flat), scale)
            if means is None:
                means = Backoff(self.n_labels, own, layer.contexts, flat + scale / self.n_labels, 0 * lean)
            else:
                means = Backoff(self.n_labels, own, layer.contexts, flat, lean, means)
        assert means is not None
        return means

    def sample(self, contexts: Array, size: int, rng: np.random.Generator) -> Array:
        """Draw trees and then their rows, and return those (size, n, n_labels) of some of the longest contexts."""
        stops = [(rng.random((size, len(stop))) < stop).astype(float) for stop in self.stops]
        tables = np.empty((size, len(contexts), self.n_labels))
        is_drawn = np.zeros((size, len(contexts)), bool)
        for depth, (layer, is_leaf) in enumerate(zip(self.layers, self._downwards(stops), strict=True)):
            nodes, index = np.unique(contexts % self.n_labels**depth, return_inverse=True)
            is_seen = np.isin(nodes, layer.contexts)
            ends_here = rng.random((size, len(nodes))) < np.exp(self._log_priors[0]) + (layer is self.layers[-1])
            ends_here[:, is_seen] = is_leaf[:, np.searchsorted(layer.contexts, nodes[is_seen])]
            is_new = ends_here[:, index] & ~is_drawn
            if is_new.any():
                counts = layer.words.at(nodes[:, None] * self.n_labels + np.arange(self.n_labels))
                rows = sample_rows(self.concentration + self.alpha * counts, np.full(counts.shape, np.nan), size, rng)
                tables[is_new] = rows[:, index][is_new]
            is_drawn |= is_new
        return tables


@dataclass(frozen=True, eq=False, repr=False)
class TreeRows(ConjugateLaw):
    """The rows of a transition matrix, averaged over context trees whose leaves have this `concentration`."""

    rows: Contexts
    statistics: Counts
    alpha: float
    concentration: float

    @cached_property
    def _trees(self) -> Trees:
        n_labels = len(self.rows.labels)
        return Trees(layers_of(self.statistics.steps, n_labels), n_labels, self.concentration, self.alpha)

    @property
    def log_evidence(self) -> float:  # type: ignore[override]
        return self._trees.log_evidence

    @cached_property
    def weights(self) -> Backoff:
        """The posterior mean after any context, times the steps of a typical leaf."""
        n_leaves = sum(leaf.sum() for leaf in self._trees.leaves)
        return self._trees.means(1 + self.alpha * self.statistics.n_steps / n_leaves)

    @cached_property
    def predicting(self) -> Contexts:
        """The rows, in which a context that was not seen follows its longest part that was."""
        return replace(self.rows, prior=self.weights)

    def expected_log_likelihood(self, statistics: Counts) -> float:
        return float(statistics.steps.counts @ self._trees.mean_logs(statistics.steps.keys))

    def sample(self, size: int, rng: np.random.Generator) -> Draws:
        return {"transition": self._trees.sample(self.rows.keys, size, rng)}

    def marginal(self, name: str) -> None:
        return None
