"""Counts that stand in for data with gaps: the steps seen, and those expected within the gaps."""

from typing import Any

import numpy as np

from skmarkov._typing import Array
from skmarkov.models import gap_sums
from skmarkov.models.bridges import Bridges
from skmarkov.models.contexts import Contexts
from skmarkov.models.words import Counts, Tally

_PASS_WORK = 2**28  # products in one pass over the gaps, past which the costliest are not summed over
_TOTAL_WORK = 2**33
_MOST_PASSES = 1000
_FEW_PARAMETERS = 30
_LITTLE_WORK = 2**15
_FEW = 0.1  # as a share of the moves
_TOLERANCE = 1e-3  # of a count's standard deviation


def summable(bridges: Any, rows: Contexts) -> Bridges | None:
    """Return the stretches that can be afforded and that `rows` allows; any other is a break in its sequence."""
    kept = bridges.take(gap_sums.affordable(_work(bridges, rows), _PASS_WORK))
    if kept is None or not rows.is_constrained:
        return kept
    table = rows.laws(rows.prior, rows.keys, rows.order)
    return kept.take(np.isfinite(gap_sums.log_likelihoods(*kept.spans, rows.order, table[None])[0]))


def is_worth_searching(steps: Tally, bridges: Bridges, rows: Contexts) -> bool:
    """Tell whether the gaps matter, and are so cheap to sum that inference can use their likelihood itself."""
    is_small = rows.n_free() <= _FEW_PARAMETERS and _work(bridges, rows).sum() <= _LITTLE_WORK
    return is_small and bridges.n_moves > _FEW * steps.counts.sum()


def gap_doubts(statistics: Counts, summed: Bridges | None, rows: Contexts) -> list[str]:
    """Return what the user should be warned of, if only the stretches `summed` of those that span gaps were."""
    if statistics.bridges is None:
        return []
    n_moves = statistics.n_steps + statistics.bridges.n_moves
    n_lost = statistics.bridges.n_moves - (0 if summed is None else summed.n_moves)
    if n_lost > max(_FEW * n_moves, 1):
        return [
            f"{n_lost:,.0f} moves at gaps were left out: they are impossible under `forbidden` and `fixed`, or summing "
            "over the gaps is past the limit. Allow them, lower the order or merge rare labels."
        ]
    if summed is None or rows.order != 1 or statistics.n_steps > _FEW**2 * n_moves or not rows.n_free():
        return []
    counts = _complete(statistics.steps, summed, rows, 1.0)[0]
    if np.trace(counts) > counts.sum() / 2:  # a chain that mostly stays is the only such root of its powers
        return []
    return [
        "Hardly any two rows in succession were seen, and the chain moves at most steps. Other chains may explain X as "
        "well, though they lie outside the intervals. Take the time between the rows seen as the step."
    ]


def _work(bridges: Bridges, rows: Contexts) -> Array:
    return gap_sums.work_of(*bridges.spans, rows.order, len(rows.labels))


def informative_counts(steps: Tally, bridges: Bridges, rows: Contexts, alpha: float) -> Tally:
    """Return counts whose Dirichlet posterior is about where that of the data with gaps is, and no narrower."""
    counts, worth = _complete(steps, bridges, rows, alpha)
    return Tally.of_table(counts * worth[:, None], steps.length)


def _complete(steps: Tally, bridges: Bridges, rows: Contexts, alpha: float) -> tuple[Array, Array]:
    """Iterate between the posterior mean and the steps that it expects within the gaps.

    Returns
    -------
    counts : ndarray of shape (n_contexts, n_labels)
        The steps seen and expected.
    worth : ndarray of shape (n_contexts,)
        The share of each row's counts that carries information; the rest only repeats the fit.
    """
    prior, known = rows.table(rows.prior, rows.keys, rows.order)
    seen = np.bincount(steps.keys, steps.counts, prior.size).reshape(prior.shape)
    counts = seen + _first_guess(bridges, rows)
    work = _work(bridges, rows).sum() + 8 * prior.size
    for _ in range(int(min(_TOTAL_WORK / work, _MOST_PASSES))):
        table = rows.normalised(prior + alpha * counts, known)
        expected, squares = gap_sums.expected_steps(*bridges.spans, bridges.counts, rows.order, table)
        change = abs(seen + expected - counts) / np.sqrt(counts + 1)
        counts = seen + expected
        if change.max() < _TOLERANCE:
            break
    informative = np.minimum(squares / np.maximum(1 - (table**2).sum(1), 1e-12), expected.sum(1))
    return counts, (seen.sum(1) + np.maximum(informative, 0)) / np.maximum(counts.sum(1), 1e-300)


def _first_guess(bridges: Bridges, rows: Contexts) -> Array:
    """Let each gap hold one move. Of the chains that agree over every second step, this leads to the slowest."""
    n_labels = len(rows.labels)
    sources, targets, counts = bridges.moves()
    moves = np.bincount(sources * n_labels + targets, counts, n_labels**2).reshape(n_labels, n_labels)
    return moves[rows.keys % n_labels] / n_labels ** (rows.order - 1)
