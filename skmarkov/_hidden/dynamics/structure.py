"""From an estimator's settings to its kind of transition."""

from typing import Any, NamedTuple

from skmarkov._hidden.dynamics.base import Dynamics
from skmarkov._hidden.dynamics.continuous import Clock, ContinuousTime
from skmarkov._hidden.dynamics.logit import LogitMeasures
from skmarkov._hidden.dynamics.measures import GibbsMeasures, MarkovMeasures
from skmarkov.thermo import PotentialFamily, Shift


class Structure(NamedTuple):
    """What a fit keeps to make its transitions again. `design` is for covariates, and `clock` for continuous time."""

    order: int = 1
    potential: PotentialFamily | None = None
    design: Any = None
    clock: Clock | None = None

    def dynamics(self, shift: Shift, learns_start: bool, window: int = 1, length: int = 1) -> Dynamics:
        """Return the transitions on `shift`, for a loss that reads `window` symbols and states of at least `length`."""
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
