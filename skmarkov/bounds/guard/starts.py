"""The test of stationary starts: a sequence's second value then has the law of its first, whatever the model."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from skmarkov._typing import Array
from skmarkov.bounds.guard.base import Batch, Guard
from skmarkov.bounds.guard.evidence import Evidence, Fault, mixed
from skmarkov.bounds.guard.schedule import Progress
from skmarkov.models.base import Belief, ChainModel

_N_PROBES = 8
_STAKES = np.array([0.9, 0.5, 0.2, 0.07, 0.02])
_SHARE = 0.1  # of the e-value


@dataclass(frozen=True, eq=False)
class StartGuard(Guard):
    """Adds to the guard of the `steps` bets that first values fall more often than second ones on one side of a probe.

    Attributes
    ----------
    steps : Guard
    probes : tuple of ndarray of shape (n_columns,)
        The first values of the first few sequences. Each is used on the later ones.
    tallies : ndarray of shape (n_columns, n_probes, 2, 2)
        For each side, the bets won and lost.
    """

    steps: Guard
    probes: tuple[Array, ...] = ()
    tallies: Array = field(default_factory=lambda: np.zeros((1, _N_PROBES, 2, 2)))

    @property
    def progress(self) -> Progress:  # type: ignore[override]
        return self.steps.progress

    def extended(self, batch: Batch) -> Self:
        runs = batch.runs
        is_new = runs.opens & (runs.starts >= runs.fresh)
        rows = runs.starts[is_new]
        has_second = (runs.stops[is_new] > rows + 1)[:, None]
        pairs = runs.values[rows[:, None] + has_second * np.arange(2)].reshape(len(rows), 2, runs.values[0].size)
        pairs = pairs if runs.labels is None else runs.labels[pairs]
        probes = (*self.probes, *pairs[: _N_PROBES - len(self.probes), 0])
        tallies = self.tallies + np.zeros((pairs.shape[2], 1, 1, 1))
        for i, probe in enumerate(probes):
            later = slice(max(i + 1 - len(self.probes), 0), None)
            is_inside = pairs[later] <= probe if runs.labels is None else pairs[later] == probe
            for side, is_on_side in enumerate((is_inside, ~is_inside)):
                first = is_on_side[:, 0]
                second = is_on_side[:, 1] | ~has_second[later]  # one that was not seen may have been the worst
                tallies[:, i, side] += np.column_stack([np.sum(first & ~second, 0), np.sum(second & ~first, 0)])
        return replace(self, steps=self.steps.extended(batch), probes=probes, tallies=tallies)

    @property
    def _log_e(self) -> float:
        return float(mixed(np.ravel(self.tallies @ np.log1p([_STAKES, -_STAKES]))))

    def evidence(self, supremum: float) -> Evidence:
        log_e = self._log_e + np.log(_SHARE)
        starts = Fault("starts", "that the sequences do not start from the invariant law", float(log_e))
        steps = self.steps.evidence(supremum).plus(np.log1p(-_SHARE))
        return Evidence(float(np.logaddexp(steps.log_e, log_e)), Evidence.of([starts, *steps.faults]).faults)

    @property
    def has_doubts(self) -> bool:
        return self.steps.has_doubts or self._log_e > 1

    def lower_nats(self, fitted: ChainModel, belief: Belief, surprise: float) -> float | None:
        return self.steps.lower_nats(fitted, belief, surprise)

    def assumptions(self) -> tuple[str, ...]:
        return self.steps.assumptions()
