"""What an observed chain does when the recursion computes its likelihood."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from skmarkov._core.dynamics import Dynamics
from skmarkov._core.gradients import Gradient
from skmarkov._core.horizon import Horizon
from skmarkov._core.model import JointModel
from skmarkov._core.observations import Observations
from skmarkov._core.predictor import Predictor
from skmarkov._draws import n_draws
from skmarkov._hidden.search import Search
from skmarkov._hidden.symmetry import Symmetry
from skmarkov._joined.guards import EmissionGuard
from skmarkov._joined.rows import JoinedRuns, Rows, given_rows
from skmarkov._sequences import Sequences
from skmarkov._typing import Array, Draws
from skmarkov.bounds.guard import Guard, Residuals
from skmarkov.inference.modes import Mode, find_modes, summit
from skmarkov.losses import Loss
from skmarkov.models.base import Belief, Likelihood, ObservedModel
from skmarkov.models.runs import Cuts, Runs, missing_rows
from skmarkov.parameters import ParameterSpace

_SCORE_DRAWS = 64
_FORECAST_DRAWS = 512
_TIED = 1e-12  # a direction of the covariates this much shorter than the longest is rounding
_THIN = 1e-5  # and along one this much shorter, the optimiser can stop far below the top


class JoinedChain(ObservedModel):
    """Any transitions with any emission, so that each is written once for both estimators.

    Attributes
    ----------
    loss_ : Loss
    whole_space_ : ParameterSpace
        `space_`, and the fixed law of a start that is only conditioned on.
    """

    has_exact_supremum = False
    loss_: Loss
    whole_space_: ParameterSpace

    @abstractmethod
    def _dynamics(self) -> Dynamics: ...

    @abstractmethod
    def _encode(self, table: Sequences, training: bool) -> Array:
        """Return the values (n, D) as the loss reads them."""

    @property
    def _n_opening(self) -> int:
        """How many rows in a row each sequence is conditioned on."""
        return 0

    @cached_property
    def core(self) -> JointModel:
        """The model as the recursion sees it."""
        return JointModel(self._dynamics(), self.loss_, 1.0, self.whole_space_)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what is derived, so that a copy, which may be adapted to more data, derives it again."""
        return {name: value for name, value in vars(self).items() if name not in ("core", "_modes")}

    def whole(self, draws: Draws) -> Draws:
        """Return draws of `space_` as draws of `whole_space_`."""
        held = {name: own.fixed for name, own in self.whole_space_.items() if name not in draws}
        return draws | {name: np.broadcast_to(fixed, (n_draws(draws), *fixed.shape)) for name, fixed in held.items()}

    # Fitting

    def runs(self, table: Sequences, cuts: Cuts, training: bool = False) -> JoinedRuns:
        values = self._encode(table, training)
        data = Observations.of(values, table.offsets, self.loss_)
        design = self.settings_.design
        covariates = None if design is None else design.encode(table.covariates)
        data = data._replace(covariates=covariates, elapsed=table.elapsed)
        if cuts.breaks is not None:
            data.restart[cuts.breaks] = True
        return JoinedRuns(**vars(cuts.apply(values, missing_rows(values))), data=data)

    def summarise(self, runs: Runs, depth: int, with_starts: bool) -> Rows:
        data: Observations = runs.data  # type: ignore[attr-defined]
        values = data.rows[:, 0].copy()
        return Rows(values, data.restart, self.given(runs), len(self.judged_rows(runs)), data.covariates, data.elapsed)

    def given(self, runs: Runs) -> Array:
        """Mark the rows (n,) on which the likelihood is conditional."""
        return given_rows(runs, self._n_opening)

    def judged_rows(self, runs: Runs) -> Array:
        data: Observations = runs.data  # type: ignore[attr-defined]
        return np.flatnonzero(~(self.given(runs) | data.is_missing | data.lacks_context))

    def log_likelihood(self, draws: Draws, statistics: Rows) -> Array:
        return statistics.log_likelihood(self.core)(self.whole(draws))

    def step_densities(self, draws: Draws, runs: Runs, rows: Array) -> Iterator[Array]:
        is_judged = np.bincount(rows, minlength=len(runs.values)) > 0
        for block, losses in self.predictor(draws).one_step_losses(runs.data):  # type: ignore[attr-defined]
            yield -losses[is_judged[block]]

    @cached_property
    def _modes(self) -> list[Mode]:
        """The modes of the untempered posterior, heaviest first."""
        model = self.core
        data = self.statistics_.observations(model)
        search = Search(model, Symmetry(model, data), np.random.default_rng(0), lambda stage: False)
        if model.loss.is_noiseless and model.dynamics.is_markov:  # counting the moves comes near enough
            starts = search.climb(np.zeros((1, model.space.size)), data).points
        else:
            starts = search.run(data, np.full(data.rows.shape[2], self.has_states)).points
        width = min(0.1, len(data.rows) ** -0.5)
        gradient = None if model.loss.is_noiseless else Gradient(model, data)  # counted moves need no pass at all
        if not (modes := find_modes(model.log_posterior(data), starts, width, gradient=gradient)):
            raise ValueError("The likelihood of X is zero at every value tried. Check the model, `prior` and `fixed`.")
        return modes

    def mode(self) -> Array:
        """Return the coordinates at which the untempered posterior is greatest."""
        return max(self._modes, key=lambda mode: mode.value).point

    def guesses(self, alpha: float, size: int, rng: np.random.Generator) -> Array:
        mode = self._modes[0]
        return mode.point + rng.standard_normal((size, len(mode.point))) @ mode.root.T / np.sqrt(alpha)

    def supremum(self, statistics: Rows) -> float:
        if statistics.covariates is not None and _are_nearly_tied(statistics.covariates):
            return np.inf
        likelihood = Likelihood(self, statistics)
        if (atoms := self.space_.atoms()) is not None:
            return float(likelihood(self.space_.constrain(atoms[0])).max())
        return max(summit(lambda points: likelihood(self.space_.constrain(points)), mode) for mode in self._modes)

    def open_guard(self) -> Guard:
        """Return the test of this model, before any data."""
        return EmissionGuard(Residuals.empty(self.statistics_.values.shape[1]))

    def widened(self) -> ObservedModel:
        raise ValueError(
            "This model takes no `reference`. Leave it unset, or use `loss_bound`, which assumes no model."
        )

    # Predicting

    def predictor(self, draws: Draws) -> Predictor:
        """Return what averages the recursion over equally weighted draws."""
        return Predictor(self.core, self.whole(draws), np.full(n_draws(draws), 1 / n_draws(draws)))

    def averaged(self, belief: Belief, size: int = _SCORE_DRAWS) -> Predictor:
        """Return the `predictor` of a posterior."""
        return self.predictor(belief.spread(size if self.space_.size else 1))

    def score_steps(self, belief: Belief, runs: Runs) -> Array:
        return self.averaged(belief).scores(runs.data)  # type: ignore[attr-defined]

    def forecasts(
        self, belief: Belief, runs: Runs, horizon: Horizon, covariates: Array | None, rng: np.random.Generator
    ) -> list:
        n_outputs = self.core.n_symbols * runs.values.shape[1]
        return self.averaged(belief, _FORECAST_DRAWS).forecasts(runs.data, horizon, n_outputs, rng)  # type: ignore[attr-defined]

    def sample_rows(self, belief: Belief, horizon: Horizon, rng: np.random.Generator) -> Array:
        n_columns = self.statistics_.values.shape[1]
        return self.predictor(belief.sample(1, rng)).simulate(horizon.alone(), n_columns, rng)[0]


def _are_nearly_tied(covariates: Array) -> bool:
    offsets = covariates - covariates.mean(0)
    lengths = np.linalg.svd(offsets / (np.linalg.norm(offsets, axis=0) + 1e-300), compute_uv=False)
    return bool(np.any((lengths > _TIED * lengths[0]) & (lengths < _THIN * lengths[0])))
