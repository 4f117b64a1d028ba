"""What a guard is given, and what it answers."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

from skmarkov._sequences import Sequences
from skmarkov.bounds.guard.evidence import Evidence
from skmarkov.bounds.guard.schedule import Progress
from skmarkov.models.base import Belief, ChainModel
from skmarkov.models.runs import Runs


class Batch(NamedTuple):
    """The rows of one call of ``partial_fit``, as the assumed model sees them.

    Attributes
    ----------
    model : ObservedModel
        The assumed model. Its ``statistics_`` include these rows.
    table : Sequences
    runs : Runs
    statistics : object
        Of these rows alone.
    call : int
        1 for the first.
    """

    model: Any
    table: Sequences
    runs: Runs
    statistics: Any
    call: int


class Guard(ABC):
    """A running test of the model that a certificate assumes. Its state does not grow with the number of steps."""

    progress: Progress

    @abstractmethod
    def extended(self, batch: Batch) -> Self:
        """Return the guard after these rows too; this one is left as it is."""

    @abstractmethod
    def evidence(self, supremum: float) -> Evidence:
        """Return the e-value against the model, whose log-likelihood is at most `supremum`."""

    @property
    @abstractmethod
    def has_doubts(self) -> bool:
        """Whether the data hint at a fault, as they do for up to one right model in twenty. It proves nothing."""

    def lower_nats(self, fitted: ChainModel, belief: Belief, surprise: float) -> float | None:
        """Bound from below the fit's total one-step risk of order 1/2, if the guard can. `surprise` is log(1/ε)."""
        return None

    @property
    def obstacle(self) -> str | None:
        """Why no proof covers this model, if that is so."""
        return None

    def assumptions(self) -> tuple[str, ...]:
        """Return what the guard had to take for granted, as clauses."""
        return ()
