"""E-values against a model, as mixtures of simple tests, and the faults that they point to."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from skmarkov._typing import Array

STRENGTHS = 4.0 ** np.arange(12)  # how many steps a test's prior is worth; it mixes over these
CYCLES = 24, 35  # a step's place is counted modulo each, which gives its phase in all their divisors
N_BLOCKS = 64
_BLOCK_LENGTHS = 32  # a block holds 2 ** k steps, for some k below this


class Fault(NamedTuple):
    """Something that a model misses: its `kind`, `what` it is in words, and its part of the e-value."""

    kind: str
    what: str
    log_e: float


class Evidence(NamedTuple):
    """The log of an e-value against a model, and the greatest of each kind of its `faults`, greatest first."""

    log_e: float = -np.inf
    faults: tuple[Fault, ...] = ()

    @classmethod
    def of(cls, faults: Iterable[Fault]) -> "Evidence":
        """Add up tests whose weights are already in them."""
        ranked = sorted(faults, key=lambda fault: -fault.log_e)
        greatest: dict[str, Fault] = {}
        for fault in ranked:
            greatest.setdefault(fault.kind, fault)
        return cls(float(np.logaddexp.reduce([fault.log_e for fault in ranked])), tuple(greatest.values()))

    def plus(self, nats: float) -> "Evidence":
        """Multiply the e-value and its parts by exp(`nats`)."""
        return Evidence(self.log_e + nats, tuple(fault._replace(log_e=fault.log_e + nats) for fault in self.faults))


class Partition(NamedTuple):
    """A way to sort steps into groups: column ``first + i`` of a table belongs to ``groups[i]``.

    It is one of `n_rivals` of its `kind`; by default, of as many as are listed with it.
    """

    kind: str
    what: str
    first: int
    groups: Array
    n_rivals: int = 0


class Partitions:
    """Several partitions of the same columns.

    Attributes
    ----------
    fold : sparse array of shape (n_groups, n_columns)
        Adds up the columns of each group.
    bounds : ndarray of shape (n_partitions + 1,)
        Partition i has the groups ``bounds[i]:bounds[i + 1]``.
    log_weights : ndarray of shape (n_partitions,)
        The weights of one kind sum to at most 1.
    """

    def __init__(self, partitions: Sequence[Partition], n_columns: int) -> None:
        self.each = partitions
        self.kinds = np.array([partition.kind for partition in partitions])
        self.bounds = np.cumsum([0] + [partition.groups.max() + 1 for partition in partitions])
        rows = np.concatenate([start + each.groups for start, each in zip(self.bounds, partitions, strict=False)])
        columns = np.concatenate([each.first + np.arange(len(each.groups)) for each in partitions])
        self.fold = sparse.csc_array((np.ones(len(rows)), (rows, columns)), shape=(self.bounds[-1], n_columns))
        self.log_weights = -np.log([each.n_rivals or np.sum(self.kinds == each.kind) for each in partitions])

    def totals(self, by_group: Array) -> Array:
        """Add up (n_groups, ...) within each partition."""
        return np.add.reduceat(by_group, self.bounds[:-1])


def periods(first: int) -> list[Partition]:
    """Return the partitions by phase, for the columns of all `CYCLES` from `first` on."""
    return [
        Partition("period", _periodic(period), start, np.arange(cycle) % period)
        for start, cycle in zip((first, first + CYCLES[0]), CYCLES, strict=True)
        for period in range(2, cycle + 1)
        if cycle % period == 0
    ]


def _periodic(period: int) -> str:
    """The longest cycle wins when short sequences change as they go on, far more often than by being the period."""
    return "that the law changes along each sequence" if period == max(CYCLES) else f"a period of {period} steps"


def eras(first: int) -> list[Partition]:
    """Return the partitions by time, for the `N_BLOCKS` columns from `first` on."""
    merges = range(N_BLOCKS.bit_length() - 1)
    return [Partition("drift", "a change over time", first, np.arange(N_BLOCKS) >> k, _BLOCK_LENGTHS) for k in merges]


def lasting(memory: int) -> str:
    """Say roughly how long the spells are that a running mean with this memory follows."""
    return ("a few steps", "tens of steps", "hundreds of steps", "thousands of steps")[int(np.log10(1.2 * memory))]


def block_shift(n_steps: int) -> int:
    """Return the least k for which `N_BLOCKS` blocks of 2 ** k steps hold them all."""
    return (max(n_steps - 1, 0) // N_BLOCKS).bit_length()


def merge_blocks(blocks: Array, n_before: int, n_after: int) -> None:
    """Merge the sums (N_BLOCKS, ...) of `n_before` steps in place, to make room for `n_after`."""
    for _ in range(block_shift(n_before), block_shift(n_after)):
        blocks[: N_BLOCKS // 2] = blocks[::2] + blocks[1::2]
        blocks[N_BLOCKS // 2 :] = 0


def mixed(logs: Array) -> Array:
    """Return the log of the mean of e-values along the last axis."""
    return np.logaddexp.reduce(logs, axis=-1) - np.log(logs.shape[-1])


def against_rates(observed: Array, expected: Array) -> Array:
    """Return log e-values (..., n_strengths) of counts, for a factor on their rate that is Gamma with mean 1."""
    observed, expected = observed[..., None], expected[..., None]
    normaliser = log_rising(STRENGTHS, observed) - observed * np.log(STRENGTHS)
    return normaliser - (STRENGTHS + observed) * np.log1p(expected / STRENGTHS) + expected


def against_law(counts: Array, law: Array) -> float:
    """Return the log e-value of `counts` (n_rows, m) against each row's known `law`, for Dirichlet laws around it."""
    rows, outcomes = np.nonzero(counts)
    seen = counts[rows, outcomes]
    chances = np.maximum(law[rows, outcomes], 1e-300)
    priors = STRENGTHS[:, None] * chances + 0.5
    totals = STRENGTHS[:, None] + 0.5 * np.count_nonzero((law > 0) | (counts > 0), axis=1)
    logs = log_rising(priors, seen).sum(1) - log_rising(totals, counts.sum(1)).sum(1)
    return float(mixed(logs) - seen @ np.log(chances))


def log_rising(start: Array, n: Array) -> Array:
    """Return the log of start (start + 1) … (start + n - 1)."""
    return gammaln(start + n) - gammaln(start)
