"""The weights of a Dirichlet prior's parts under which each step is best predicted from all the others."""

from typing import NamedTuple

import numpy as np

from skmarkov._compiled import compiled, reordering
from skmarkov._typing import Array

_EVIDENCE = 1.5  # nats by which a part of the prior must improve the predictions
_MOST_WORDS = 2**14  # enough to settle a handful of weights
_MOST_STEPS = 200
_TOLERANCE = 2e-3
_DRAG = 0.05  # nats for each imaginary step, which keeps the weights finite when all rows are alike


class LeftOut(NamedTuple):
    """Each word's count and row, as they are when one of its steps is left out.

    Attributes
    ----------
    counts : ndarray of shape (n_words,)
    others : ndarray of shape (n_words,)
        The other steps in its row.
    own, totals : ndarray of shape (n_words, n_parts)
        What a unit of each part's weight adds to the word, and to its row.
    """

    counts: Array
    others: Array
    own: Array
    totals: Array

    def chances(self, weights: Array, put_back: int = 0) -> Array:
        """Return the probability (n_words,) of each word, with the step left out or `put_back`."""
        return (self.counts - 1 + put_back + self.own @ weights) / (self.others + put_back + self.totals @ weights)

    def score(self, weights: Array) -> float:
        """Return the log probability of the steps, each left out in its turn."""
        return float(self.counts @ np.log(self.chances(weights)))

    def flat_score(self, widths: Array | int) -> float:
        """Return that `score` under the flat prior, given how many labels each word's row allows."""
        return float(self.counts @ np.log(self.counts / (self.others + widths)))

    def best_weights(self, kept: int) -> Array:
        """Return the weights with the best `score`. Only the part `kept` cannot be dropped."""
        sample = self
        if len(self.counts) > _MOST_WORDS:
            chosen = np.random.default_rng(0).choice(len(self.counts), _MOST_WORDS, replace=False)
            sample = LeftOut(*(field[chosen] for field in self))
        return _select(*sample, kept)


@compiled
def _select(counts: Array, others: Array, own: Array, totals: Array, kept: int) -> Array:
    """Fit all the parts that some word uses; then drop, last first, each that adds too little."""
    weights = np.zeros(own.shape[1])
    for part in range(len(weights)):
        weights[part] = part == kept or own[:, part].sum() > 0
    score = _climb(counts, others, own, totals, kept, weights)
    for part in range(len(weights) - 1, kept, -1):
        if weights[part] > 0:
            fewer = weights.copy()
            fewer[part] = 0
            rival = _climb(counts, others, own, totals, kept, fewer)
            if rival > score - _EVIDENCE:
                weights = fewer
                score = rival
    return weights


@reordering
def _climb(counts: Array, others: Array, own: Array, totals: Array, kept: int, weights: Array) -> float:
    """Improve `weights` in place by Minka's fixed point, and return the log probability of the steps left out."""
    numerators = np.empty(len(counts))
    denominators = np.empty(len(counts))
    for _ in range(_MOST_STEPS):
        for w in range(len(counts)):
            numerators[w] = counts[w] - 1
            denominators[w] = others[w]
            for part in range(len(weights)):
                numerators[w] += weights[part] * own[w, part]
                denominators[w] += weights[part] * totals[w, part]
        change = 0.0
        for part in range(len(weights)):
            if weights[part] == 0:
                continue
            explained = 1.0 if part == kept else 0.0  # one step that the data did not show: unseen is not impossible
            exposure = _DRAG
            for w in range(len(counts)):
                explained += weights[part] * counts[w] * own[w, part] / numerators[w]
                exposure += counts[w] * totals[w, part] / denominators[w]
            change += abs(explained / exposure - weights[part])
            weights[part] = explained / exposure
        if change < _TOLERANCE * weights.sum():
            break
    score = 0.0
    for w in range(len(counts)):
        score += counts[w] * np.log(numerators[w] / denominators[w])
    return score
