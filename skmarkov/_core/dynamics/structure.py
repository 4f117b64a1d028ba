"""From an estimator's settings to its kind of transition."""

from typing import Any, NamedTuple

from skmarkov._core.dynamics.base import Dynamics
from skmarkov._core.dynamics.clusters import Clustered
from skmarkov._core.dynamics.continuous import Clock, ContinuousTime
from skmarkov._core.dynamics.durations import Durations
from skmarkov._core.dynamics.logit import LogitMeasures
from skmarkov._core.dynamics.measures import GibbsMeasures, MarkovMeasures
from skmarkov._typing import Array
from skmarkov.thermo import PotentialFamily, Shift


class Structure(NamedTuple):
    """What a fit keeps to make its transitions again. `design` is for covariates, and `clock` for continuous time."""

    order: int = 1
    potential: PotentialFamily | None = None
    design: Any = None
    clock: Clock | None = None
    n_clusters: int = 1
    duration: str = "geometric"

    def timed(self, shift: Shift, exact: Any, elapsed: Array | None, codes: Array | None = None) -> "Structure":
        """Return the structure in continuous time, if the rows have `elapsed` times; see `Clock.of`."""
        if elapsed is not None:
            return self._replace(clock=Clock.of(shift, exact, elapsed, codes))
        if exact is not None:
            raise ValueError("`exact` is for continuous time: set `time_column`, and leave `step` unset.")
        return self

    def describe(self) -> str:
        """Return a noun phrase for the chains of this structure."""
        chain = "chain in continuous time" if self.clock else f"categorical chain of order at most {self.order}"
        linked = " whose rates are log-linear" if self.clock else " whose odds are log-linear"
        phrase = f"a {chain}{linked} in the covariates" if self.design else f"a {chain}"
        return phrase if self.n_clusters == 1 else f"{self.n_clusters} types of sequence, each {phrase}"

    def unpaid(self) -> tuple[str, ...]:
        """Return, as assumptions, what the priors took from the data without paying."""
        return ("the means and spreads of the covariates do not depend on the states",) * (self.design is not None)

    def dynamics(self, shift: Shift, learns_start: bool, window: int = 1, length: int = 1) -> Dynamics:
        """Return the transitions on `shift`, for a loss that reads `window` symbols and states of at least `length`."""
        if self.n_clusters > 1:
            if self.potential is not None:
                raise ValueError("A `potential` has the same parameters for all sequences, so n_clusters must be 1.")
            return Clustered(self._replace(n_clusters=1).dynamics(shift, True, window, length), self.n_clusters)
        if self.duration != "geometric":
            is_plain = self.potential is None and self.design is None and self.clock is None
            if not is_plain or max(self.order, shift.memory, window, length) > 1:
                raise ValueError(
                    "Explicit durations need order=1, `forbidden` words of two symbols at most and a loss that reads "
                    "one symbol, with no `potential`, `covariates` on the moves or continuous time."
                )
            return Durations(shift, learns_start)
        if self.potential is not None:
            if self.design is not None or self.clock is not None:
                raise ValueError("A `potential` takes no `covariates`, and needs `step` beside `time_column`.")
            return GibbsMeasures(self.potential, shift, learns_start, window, length)
        if self.clock is not None:
            if max(self.order, window, length) > 1:
                raise ValueError("A memory of more than one state has no form in continuous time. Set `step`.")
            return ContinuousTime(self.clock, self.design, shift, learns_start)
        order = max(self.order, shift.memory)
        if self.design is not None:
            return LogitMeasures(self.design, shift, order, learns_start, window, length)
        return MarkovMeasures(shift, order, learns_start, window, length)
