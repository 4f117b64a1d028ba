"""A forecaster of labels that learns from every step, and bets on the next. It is slow, so its work is bounded."""

import math
import zlib
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numba import uint64

from skmarkov._compiled import compiled
from skmarkov._typing import Array
from skmarkov.bounds.guard.cells import Cells
from skmarkov.bounds.guard.groups import Symbols, with_rows
from skmarkov.bounds.guard.schedule import Spans

N_CLASSES = 16  # of labels, which is all that the forecaster tells apart
_N_OWN = 8  # the first labels to occur have a class each
_HISTORY = 14  # classes of 4 bits each
_SLOTS = 251
_SMOOTHING = 8.0
_LEARNING_RATE = 0.1
_MOST_WORK = 1 << 18  # steps times classes
LEAST_PAYOUT = 0.5


class Expert(NamedTuple):
    """Keeps the errors that followed the last `lags` labels at each phase of a `period`, fading by `decay` a visit.

    If it `extends`, the lags come on top of the model's context.
    """

    lags: int
    extends: bool
    period: int
    decay: float


_EXPERTS = (
    Expert(1, True, 1, 1.0),
    Expert(2, True, 1, 1.0),
    Expert(4, True, 1, 1.0),
    Expert(0, False, 1, 0.95),
    Expert(0, True, 1, 0.995),
    Expert(0, True, 24, 1.0),
    Expert(0, True, 35, 1.0),
    Expert(0, False, 3, 0.97),
    Expert(1, False, 3, 0.98),
    Expert(2, False, 3, 0.98),
)


def classes_of(labels: Array, ranks: Array) -> Array:
    """Return each label's class. A late label's follows from its name, so a bet on it is set before it is ever seen."""
    names = np.array([zlib.crc32(str(label).encode(errors="replace")) for label in labels.tolist()])
    return np.where((ranks >= 0) & (ranks < _N_OWN), ranks, _N_OWN + names % (N_CLASSES - _N_OWN))


@dataclass(frozen=True, eq=False)
class Forecaster:
    """Tilts the frequencies in each context by what `_EXPERTS` have seen them miss, and bets half of the log tilt.

    Attributes
    ----------
    gains : ndarray of shape (2,)
        For the bets g, the sums of Y and of Y², where Y = 1 - exp(-g) at the label that came.
    payouts : ndarray of shape (n_cells, N_CLASSES)
        The sum of exp(g) - 1 for each context and class.
    seen : ndarray of shape (n_cells, N_CLASSES)
        The counts of the same.
    errors : ndarray of shape (n_experts * n_slots, 2, N_CLASSES)
        The observed counts less the expected ones, and the two added.
    weights : ndarray of shape (2, n_experts)
        The experts' weights, and the sums of their squared gradients.
    work : ndarray of shape (2,)
        The work done, and how many classes are in use.
    """

    gains: Array
    payouts: Array
    seen: Array
    errors: Array
    weights: Array
    work: Array

    @classmethod
    def empty(cls) -> "Forecaster":
        """Return a forecaster that has seen nothing."""
        by_cell = np.zeros((0, N_CLASSES))
        errors = np.zeros((len(_EXPERTS) * _SLOTS, 2, N_CLASSES), np.float32)
        return cls(np.zeros(2), by_cell, by_cell, errors, np.zeros((2, len(_EXPERTS))), np.zeros(2, np.int64))

    def extended(self, cells: Cells, steps: Array, classes: Symbols, spans: Spans) -> "Forecaster":
        """Bet on the `steps` too, which are the cells of the rows in `spans`."""
        if self.work[0] >= _MOST_WORK:
            return self
        payouts = with_rows(self.payouts, len(cells.words))
        after = replace(deepcopy(self), payouts=payouts, seen=with_rows(self.seen, len(cells.words)))
        contexts = np.append(cells.contexts, -1)[steps[:_MOST_WORK]]
        spans = spans.part(slice(0, len(contexts)))
        lags, extends, periods, decays = map(np.array, zip(*_EXPERTS, strict=True))
        masks = N_CLASSES ** np.minimum(lags + cells.order * extends, _HISTORY) - 1
        state = after.gains, payouts, after.seen, after.errors, after.weights, after.work
        _bet(contexts, *classes, spans.starts, spans.stops, spans.origins, masks, periods, decays, *state)
        return after

    def paid(self, contexts: Array, laws: Array) -> float:
        """Return the sum of exp(g) - 1 that is expected under the `laws` (n_contexts, N_CLASSES) of the `contexts`."""
        is_known = contexts < len(self.payouts)
        return float(np.sum(laws[is_known] * self.payouts[contexts[is_known]]))


@compiled
def _bet(
    contexts: Array,
    codes: Array,
    classes: Array,
    starts: Array,
    stops: Array,
    origins: Array,
    masks: Array,
    periods: Array,
    decays: Array,
    gains: Array,
    payouts: Array,
    seen: Array,
    errors: Array,
    weights: Array,
    work: Array,
) -> None:
    slots = np.zeros(len(masks), np.uint64)
    features = np.zeros((len(masks), N_CLASSES))
    plain = np.zeros(N_CLASSES)
    tilts = np.zeros(N_CLASSES)
    step = history = passed = 0
    for span in range(len(starts)):
        for t in range(max(starts[span] - _HISTORY, passed), stops[span]):
            label = classes[codes[t]]
            context = contexts[step] if t >= starts[span] else -1
            if context >= 0 and work[0] < _MOST_WORK:
                for e in range(len(masks)):
                    phase = uint64(t - origins[span]) % uint64(periods[e]) if periods[e] > 1 else uint64(0)
                    key = uint64((history & masks[e]) % 65521 * periods[e]) + phase
                    slots[e] = uint64(e * _SLOTS) + key % uint64(_SLOTS)
                _forecast(seen, context, work[1], errors, slots, weights, plain, features, tilts)
                _settle(label, context, work[1], plain, tilts, gains, payouts)
                _learn(label, work[1], plain, tilts, features, slots, decays, errors, weights)
                seen[context, label] += 1
                work[1] = max(work[1], label + 1)
                work[0] += work[1]
            step += t >= starts[span]
            history = (history & (N_CLASSES**_HISTORY - 1)) * N_CLASSES + label
        passed = stops[span]


@compiled
def _forecast(
    seen: Array,
    context: int,
    n_classes: int,
    errors: Array,
    slots: Array,
    weights: Array,
    plain: Array,
    features: Array,
    tilts: Array,
) -> None:
    """Set the `plain` forecast from counts, and the square roots of the `tilts` that the experts would give it."""
    total = 0.0
    for j in range(n_classes):
        total += seen[context, j] + 0.25
    for j in range(n_classes):
        plain[j] = (seen[context, j] + 0.25) / total
        logit = 0.0
        for e in range(len(slots)):
            features[e, j] = 2 * errors[slots[e], 0, j] / (errors[slots[e], 1, j] + _SMOOTHING)
            logit += weights[0, e] * features[e, j]
        tilts[j] = math.exp(logit / 2)


@compiled
def _settle(label: int, context: int, n_classes: int, plain: Array, tilts: Array, gains: Array, payouts: Array) -> None:
    """Bet exp(g) in proportion to the tilts, with a mean of 1 under the plain forecast, and nothing on a new class."""
    mean = 0.0
    for j in range(n_classes):
        mean += plain[j] * tilts[j]
    for j in range(n_classes):
        payouts[context, j] += max(tilts[j] / mean, LEAST_PAYOUT) - 1
    gain = 1 - 1 / max(tilts[label] / mean, LEAST_PAYOUT) if label < n_classes else 0.0
    gains[0] += gain
    gains[1] += gain**2


@compiled
def _learn(
    label: int,
    n_classes: int,
    plain: Array,
    tilts: Array,
    features: Array,
    slots: Array,
    decays: Array,
    errors: Array,
    weights: Array,
) -> None:
    """Move the weights by AdaGrad on the log loss, and add the step to the experts' errors."""
    total = 0.0
    for j in range(n_classes):
        total += plain[j] * tilts[j] ** 2
    for e in range(len(slots) if label < n_classes else 0):
        gradient = features[e, label]
        for j in range(n_classes):
            gradient -= plain[j] * tilts[j] ** 2 / total * features[e, j]
            errors[slots[e], 0, j] = decays[e] * errors[slots[e], 0, j] + (j == label) - plain[j]
            errors[slots[e], 1, j] = decays[e] * errors[slots[e], 1, j] + (j == label) + plain[j]
        weights[1, e] += gradient**2
        weights[0, e] += _LEARNING_RATE * gradient / math.sqrt(weights[1, e] + 0.1)
