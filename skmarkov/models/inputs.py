"""Covariates that explain the value in their own row."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from skmarkov._sequences import Sequences
from skmarkov._sequences.columns import MISSING
from skmarkov._typing import Array
from skmarkov.models.base import ChainOptions
from skmarkov.models.runs import Runs

FIXED_IN_ADVANCE = "the covariates are fixed in advance, and do not react to the values"


@dataclass(frozen=True, eq=False)
class InputRuns(Runs):
    """Runs with coded `inputs` (n_rows, n_inputs) in the user's units, which follow the values in every window."""

    inputs: Array = field(kw_only=True)

    def windows(self, rows: Array, length: int) -> Array:
        index = rows[:, None] + np.arange(1 - length, 1)
        return np.concatenate([self.values[index], self.inputs[index]], axis=2)


def with_inputs(runs: Runs, table: Sequences, design: Any) -> Runs:
    """Attach the covariates of a table, if there is a design.

    Those of a skipped step are known only if they never change in its sequence, and are otherwise NaN.
    """
    if design is None:
        return runs
    inputs = design.encode(table.covariates)
    if table.layout.order is not None and len(skipped := np.flatnonzero(table.layout.order == MISSING)):
        inputs[skipped] = _constants(inputs, runs.offsets)[np.searchsorted(runs.offsets, skipped) - 1]
    return InputRuns(**vars(runs), inputs=inputs)


def without_inputs(runs: Runs) -> Runs:
    """Return runs whose windows hold the values alone."""
    return replace(runs, inputs=runs.inputs[:, :0]) if isinstance(runs, InputRuns) else runs


def inputs_of(runs: Runs) -> Array:
    """Return the inputs (n_rows, n_inputs), of which there may be none."""
    return runs.inputs if isinstance(runs, InputRuns) else np.empty((len(runs.values), 0))


def next_inputs(runs: Runs) -> Array:
    """Return the inputs of the step after each row. After a sequence they are NaN, unless they never changed in it."""
    inputs = inputs_of(runs)
    following = np.roll(inputs, -1, axis=0)
    following[runs.offsets[1:] - 1] = _constants(inputs, runs.offsets)
    return following


def _constants(inputs: Array, offsets: Array) -> Array:
    """Return each sequence's inputs (n_sequences, n_inputs), with NaN for those that change in it."""
    least = np.minimum.reduceat(inputs, offsets[:-1])
    return np.where(least == np.maximum.reduceat(inputs, offsets[:-1]), least, np.nan)


def check_start(settings: ChainOptions) -> None:
    """Refuse a stationary start beside covariates."""
    if settings.stationary and settings.design is not None:
        raise ValueError("Values that follow `covariates` have no invariant law to start from. Use initial='given'.")
