"""Which states of a categorical chain the data show to absorb."""

import numpy as np
from scipy.special import betainc

from skmarkov._typing import Array
from skmarkov.models.runs import NO_ROWS
from skmarkov.models.words import Counts

_CHANCE = 1e-3  # below this, never having been left is not put down to luck
_FEWEST_ARRIVALS = 10  # at which that many ends in a row are so unlikely


def find_absorbing(statistics: Counts) -> Array:
    """Return the codes of the states that were reached often and never left, though the others were."""
    n_labels = len(statistics.labels)
    sources, targets, counts = _moves(statistics)
    is_jump = sources != targets
    was_left = np.bincount(sources[is_jump], minlength=n_labels) > 0
    if was_left.all() or not was_left.any():
        return NO_ROWS
    arrivals = np.bincount(targets, counts * is_jump, n_labels)
    stays = np.bincount(targets, counts * ~is_jump, n_labels)
    # Were the state like the others, it would be left as often as they are, and at most half its rows would be last.
    by_staying = (stays[was_left].sum() / max(stays[was_left].sum() + arrivals.sum(), 1)) ** stays
    by_ending = betainc(np.maximum(arrivals, 1), stays + 1, 0.5)
    return np.flatnonzero(~was_left & (arrivals >= _FEWEST_ARRIVALS) & (np.minimum(by_staying, by_ending) < _CHANCE))


def _moves(statistics: Counts) -> tuple[Array, Array, Array]:
    """Return the pairs of successive labels seen, and their counts. A pair within a context counts 0."""
    steps = statistics.steps
    n_labels = len(statistics.labels)
    pairs = [steps.keys // n_labels**age % n_labels**2 for age in range(steps.length - 1)]
    counts = [steps.counts, np.zeros(len(steps.keys) * (steps.length - 2))]
    if statistics.bridges is not None:
        sources, targets, across = statistics.bridges.moves()
        pairs.append(sources * n_labels + targets)
        counts.append(across)
    return *np.divmod(np.concatenate(pairs), n_labels), np.concatenate(counts)
