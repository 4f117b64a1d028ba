"""A lower bound on the one-step risk of a chain on labels, from what bets against it have won."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from skmarkov._typing import Array
from skmarkov.bounds.guard.cells import REST, Cells
from skmarkov.bounds.guard.evidence import STRENGTHS
from skmarkov.bounds.guard.forecaster import LEAST_PAYOUT, N_CLASSES, Forecaster, classes_of
from skmarkov.bounds.guard.groups import Groups, partitions, table_of, with_rows

_STAKES = 2 ** -(np.arange(1, 41) / 2)


@dataclass(frozen=True, eq=False)
class Bets:
    """Two series of bets: a forecaster's on the first steps, and on all steps those of one partition's earlier counts.

    Attributes
    ----------
    call : int
        The call of ``partial_fit`` at which they began.
    forecaster : Forecaster
    partition : int
    strength : float
        How far each group's frequencies are drawn towards its context's.
    gains : ndarray of shape (2,)
    payouts : ndarray of shape (n_cells,)
        As in a `Forecaster`, for the bets by the partition.
    """

    call: int
    forecaster: Forecaster
    partition: int
    strength: float
    gains: Array
    payouts: Array

    @classmethod
    def chosen(cls, call: int, groups: Groups, cells: Cells) -> "Bets":
        """Pick the partition that promises most. One by time knows nothing of the steps ahead."""
        guesses, strengths = groups.guess(cells.contexts)
        best = int(np.argmax(np.where(partitions().kinds == "drift", -np.inf, guesses)))
        strength = STRENGTHS[np.argmin(abs(np.log(STRENGTHS / strengths[best])))]
        return cls(call, Forecaster.empty(), best, float(strength), np.zeros(2), np.zeros(0))

    def settled(self, stages: list[Array], cells: Cells) -> "Bets":
        """Bet by the counts of each stage on the steps up to the next."""
        gains = self.gains.copy()
        payouts = with_rows(self.payouts, len(cells.words))
        tables = (table_of(with_rows(counts, len(payouts)), self.partition) for counts in stages)
        for before, after in pairwise(tables):
            odds = self._odds(before, cells)
            counts = after - before
            gains += np.sum(counts * (1 - 1 / odds)), np.sum(counts * (1 - 1 / odds) ** 2)
            payouts += np.sum(cells.by_context(counts) * (odds - 1), axis=0)
        return replace(self, gains=gains, payouts=payouts)

    def _odds(self, table: Array, cells: Cells) -> Array:
        """Return exp(g) for each group and cell. There is no bet on a move that has not been seen."""
        law = cells.shares(table.sum(0))
        is_known = (law > 0) & (cells.words[:, -1] != REST)
        tilts = np.sqrt(
            (table / np.where(is_known, law, 1) + self.strength) / (cells.by_context(table) + self.strength)
        )
        means = cells.by_context(tilts * law * is_known) / np.maximum(cells.by_context(law * is_known), 1e-100)
        return np.where(is_known, np.maximum(tilts / np.maximum(means, 1e-100), LEAST_PAYOUT), 1.0)

    def nats(self, cells: Cells, labels: Array, laws: Array, surprise: float) -> float:
        """Bound from below the total divergence of order 1/2 of a fit with the mean `laws` (n_contexts, n_labels)."""
        surprise += np.log(2 * self.call * (self.call + 1))
        ranks = cells.ranks(labels)
        by_class = laws @ np.eye(N_CLASSES)[classes_of(labels, ranks)]
        first = _least_gain(self.forecaster.gains, surprise) - self.forecaster.paid(cells.rests, by_class)
        by_rank = np.zeros((len(laws), len(cells.labels) + 1))  # the last is for the rest, on which there is no bet
        by_rank[:, ranks] = laws
        by_cell = by_rank[np.searchsorted(cells.rests, cells.contexts), cells.words[:, -1]]
        choice = np.log(len(partitions().each) * len(STRENGTHS))
        second = _least_gain(self.gains, surprise + choice) - by_cell @ self.payouts
        return max(first, float(second), 0.0)


def _least_gain(gains: Array, surprise: float) -> float:
    """Bound from below the sum of the conditional means of the gains Y ≥ -1, by Fan's inequality."""
    index = np.arange(1, len(_STAKES) + 1)
    slack = (-np.log1p(-_STAKES) - _STAKES) * gains[1] + np.log(index * (index + 1)) + surprise
    return float(gains[0] - np.min(slack / _STAKES))
