"""A birth-death chain whose rows have times."""

from itertools import product
from typing import Any

from skmarkov._core.dynamics import Dynamics
from skmarkov._core.dynamics.continuous import MAX_STATES
from skmarkov._core.dynamics.queue import Queue
from skmarkov._joined.labels import LabelChain
from skmarkov._sequences import Sequences
from skmarkov.thermo import Shift

_LEAST_ROOM = 10  # states beyond those seen, where no end is given


class QueueChain(LabelChain):
    """A count that moves up at the rate ``birth`` and down at the rate ``death``.

    Parameters
    ----------
    lower, upper : int, None or "auto"
        The ends. A lower end of "auto" is 0, unless a count is negative. Where there is no end, the states reach half
        as far again as the data do, and at least 10 further; forecasts stop there.
    exact : None or "all"
    """

    states = None
    forbidden = None
    potential = None
    shares_rates = True
    n_clusters = 1

    def __init__(self, lower: Any = "auto", upper: Any = "auto", exact: Any = None) -> None:
        self.lower = lower
        self.upper = upper
        self.exact = exact

    def _declared_shift(self, table: Sequences) -> Shift:
        if table.kinds != ("integer",) or self.settings_.design is not None:
            raise ValueError("A birth-death queue takes whole numbers and no covariates. Use model='categorical'.")
        lowest, highest = table.labels(0)[[0, -1]].tolist()
        room = max((highest - lowest) // 2, _LEAST_ROOM)
        is_count = self.lower == "auto" and lowest >= 0
        lower = 0 if is_count else lowest - room if self.lower in ("auto", None) else self.lower
        upper = highest + room if self.upper in ("auto", None) else self.upper
        if upper - lower >= MAX_STATES:
            raise ValueError(
                f"The queue spans the states {lower} to {upper}, past the limit of {MAX_STATES} in continuous time. "
                "Give BirthDeath nearer ends."
            )
        states = range(lower, upper + 1)
        leaps = [(i, j) for i, j in product(states, states) if abs(i - j) > 1]
        return Shift(states, leaps, one_sided=not self.settings_.stationary)

    def _dynamics(self) -> Dynamics:
        clock: Any = self.structure_.clock
        return Queue(clock, None, self.shift_, learns_start=not self.settings_.stationary)

    @property
    def _finds_absorbing(self) -> bool:
        return False

    def describe(self) -> str:
        return f"a birth-death queue on {self.states_[0]} to {self.states_[-1]}, in continuous time"
