"""The rows of an observed chain as the recursion reads them, and which of them are only conditioned on."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from skmarkov._core.model import JointModel
from skmarkov._core.observations import Observations
from skmarkov._typing import Array, Draws
from skmarkov.models.runs import Runs


@dataclass(frozen=True, eq=False)
class Rows:
    """Statistics that are the data themselves.

    Attributes
    ----------
    values : ndarray of shape (n_rows, n_columns)
    restart : ndarray of bool, of shape (n_rows,)
    is_given : ndarray of bool, of shape (n_rows,)
        The rows at the head of each sequence that the likelihood is conditional on.
    n_steps : int
        How many other rows have a loss.
    covariates, elapsed
        As in `Observations`.
    """

    values: Array
    restart: Array
    is_given: Array
    n_steps: int
    covariates: Array | None
    elapsed: Array | None

    def __add__(self, other: "Rows") -> "Rows":
        arrays = {name: ours for name, ours in vars(self).items() if isinstance(ours, np.ndarray)}
        both: Any = {name: np.concatenate([ours, getattr(other, name)]) for name, ours in arrays.items()}
        return replace(self, n_steps=self.n_steps + other.n_steps, **both)

    def observations(self, model: JointModel) -> Observations:
        """Lay the rows beside the lags that the model's loss reads."""
        offsets = np.append(np.flatnonzero(self.restart), len(self.restart))
        data = Observations.of(self.values, offsets, model.loss)
        return data._replace(covariates=self.covariates, elapsed=self.elapsed)

    def log_likelihood(self, model: JointModel) -> Callable[[Draws], Array]:
        """Return the function from draws to the log probability (m,) of the rows, given those that are given."""
        if self._prepared.get("model") is not model:
            data = self.observations(model)
            whole = model.partition_function(data)
            given = model.partition_function(data.take(self.is_given)) if self.is_given.any() else None
            self._prepared.update(model=model, function=lambda draws: whole(draws) - (given(draws) if given else 0))
        return self._prepared["function"]

    @cached_property
    def _prepared(self) -> dict[str, Any]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(frozen=True, eq=False)
class JoinedRuns(Runs):
    """Runs, with all their `data` as the recursion reads them."""

    data: Any = None


def given_rows(runs: Runs, n_opening: int) -> Array:
    """Mark the rows (n,) that were counted before, or come no later than a sequence's first `n_opening` in a row."""
    begins = runs.offsets[:-1]
    firsts = runs.offsets[1:].copy()
    is_long = runs.stops - runs.starts >= max(n_opening, 1)
    scored = np.maximum(runs.starts + n_opening if n_opening else 0, runs.fresh)[is_long]
    np.minimum.at(firsts, np.searchsorted(begins, runs.starts[is_long], side="right") - 1, scored)
    return np.arange(len(runs.values)) < firsts.repeat(np.diff(runs.offsets))
