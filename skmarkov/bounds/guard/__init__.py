"""Tests of the model that a Rényi certificate assumes; see the page "Checking the assumption" of the manual."""

from skmarkov.bounds.guard.base import Batch, Guard
from skmarkov.bounds.guard.cells import Cells
from skmarkov.bounds.guard.evidence import Evidence, Fault
from skmarkov.bounds.guard.forecaster import Forecaster
from skmarkov.bounds.guard.groups import Groups
from skmarkov.bounds.guard.labels import LabelGuard, WalkGuard
from skmarkov.bounds.guard.lower import Bets
from skmarkov.bounds.guard.numbers import GaussianGuard, GeneralGuard
from skmarkov.bounds.guard.residuals import Residuals
from skmarkov.bounds.guard.rivals import MAX_REGRESSORS, Rivals
from skmarkov.bounds.guard.schedule import Progress
from skmarkov.bounds.guard.starts import StartGuard
from skmarkov.models import Autoregression, BirthDeath, CategoricalChain, ChainModel
from skmarkov.models.inputs import inputs_of
from skmarkov.models.runs import Runs

# A fit stores these classes under the names that they have here.
__all__ = [
    "Batch",
    "Bets",
    "Cells",
    "Evidence",
    "Fault",
    "Forecaster",
    "GaussianGuard",
    "GeneralGuard",
    "Groups",
    "Guard",
    "LabelGuard",
    "Progress",
    "Residuals",
    "Rivals",
    "StartGuard",
    "WalkGuard",
    "open_guard",
]


def open_guard(batch: Batch) -> Guard:
    """Return the guard of a model that has seen no data. One that reads no windows of rows brings its own."""
    model = batch.model
    guard = _of_steps(model, batch.runs) if isinstance(model, ChainModel) else model.open_guard()
    # The time of a second visit may depend on the first state, and then its law is another.
    return StartGuard(guard) if model.settings_.stationary and batch.table.elapsed is None else guard


def _of_steps(model: ChainModel, runs: Runs) -> Guard:
    """A subclass with laws of its own gets the general guard."""
    laws = type(model).log_densities
    if laws is CategoricalChain.log_densities:
        return LabelGuard(Cells.empty(model.settings_.order))
    if laws is BirthDeath.log_densities:
        return WalkGuard(Cells.empty(0))
    side, order = runs.values[0].size, model.settings_.order
    if laws is Autoregression.log_densities:
        n_inputs = inputs_of(runs).shape[1]
        rivals = Rivals.empty(side, order, n_inputs) if n_inputs + (order + 1) * side <= MAX_REGRESSORS else None
        return GaussianGuard(Residuals.empty(side), rivals=rivals)
    return GeneralGuard(Residuals.empty(side))
