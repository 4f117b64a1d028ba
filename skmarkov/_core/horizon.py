"""The rows that a forecast or a simulation is about: how many, when, and under which covariates."""

from typing import Any, NamedTuple

import numpy as np

from skmarkov._checks import check_count
from skmarkov._core.observations import Observations
from skmarkov._typing import Array


class Horizon(NamedTuple):
    """`n_steps` rows with the user's `covariates`, which `design` reads. In continuous time, `gaps` lead up to each."""

    n_steps: int
    gaps: Array | None = None
    covariates: Any = None
    design: Any = None

    @classmethod
    def of(
        cls, horizon: Any, name: str, most: int | None, is_continuous: bool, covariates: Any, design: Any
    ) -> "Horizon":
        """Check the argument `name`: a number of steps up to `most` or, in continuous time, rising spans."""
        if not is_continuous:
            return cls(check_count(horizon, name, most), None, covariates, design)
        spans = np.atleast_1d(np.asarray(horizon, dtype=float))
        gaps = np.diff(spans.ravel(), prepend=0)
        if spans.ndim > 1 or not np.all((gaps >= 0) & np.isfinite(gaps)):
            raise ValueError(f"In continuous time, {name} is a list of rising spans of time from 0; got {horizon!r}.")
        return cls(check_count(len(gaps), f"The length of {name}", most), gaps, covariates, design)

    def after(self, sequence: Observations) -> tuple[Observations, Observations]:
        """Return a sequence whose last row leads on to these rows, and these rows."""
        if self.gaps is not None and sequence.elapsed is not None:
            sequence = sequence._replace(elapsed=np.append(sequence.elapsed[:-1], self.gaps[0]))
        return sequence, self._blank(sequence.covariates)

    def alone(self) -> Observations:
        """Return these rows as a sequence of their own. Covariates that are not given take their training means."""
        return self._blank(None if self.design is None else self.design.mean[None])

    def inputs(self, past: Array) -> Array:
        """Return the coded covariates (n_steps, P) of these rows, after a sequence with the covariates `past`."""
        return self.design.future(self.covariates, self.n_steps, past)

    def _blank(self, past: Array | None) -> Observations:
        covariates = None if past is None else self.inputs(past)
        return Observations.blank(self.n_steps, covariates, None if self.gaps is None else np.append(self.gaps[1:], 0))
