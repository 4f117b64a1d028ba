"""An observed chain that is transitions whose states are seen."""

from copy import copy
from typing import Any

import numpy as np
from scipy.sparse.csgraph import floyd_warshall

from skmarkov._core.dynamics import Dynamics, Structure
from skmarkov._core.horizon import Horizon
from skmarkov._joined.guards import MoveGuard
from skmarkov._joined.model import JoinedChain
from skmarkov._joined.rows import Rows
from skmarkov._joined.surprises import Surprises
from skmarkov._sequences import Sequences
from skmarkov._typing import Array, Draws
from skmarkov.bounds.guard import Guard
from skmarkov.losses import Direct, Setting
from skmarkov.models.absorbing import find_absorbing
from skmarkov.models.base import Belief, check_one_column
from skmarkov.models.categorical import read_states
from skmarkov.models.runs import Cuts, Runs
from skmarkov.models.words import Counts, Tally
from skmarkov.parameters import ParameterSpace, RootSimplex
from skmarkov.parameters.ratios import Ratios
from skmarkov.thermo import PotentialFamily, Shift

_VISITS = "when a row is taken, or watching ends, does not depend on the unseen state"


class LabelChain(JoinedChain):
    """Labels that move by a potential, with covariates, in continuous time, or by the type of their sequence.

    Parameters
    ----------
    states, forbidden
        As in :class:`~skmarkov.models.CategoricalChain`.
    potential : PotentialFamily, optional
    exact, n_clusters
        As in :class:`~skmarkov.TemperedVBMarkov`.
    """

    likelihood_kind = "mass"
    has_states = True
    takes_covariates = True
    shares_rates = False  # whether all the states move at the same rates, and so take one unit of time

    def __init__(
        self,
        states: Any = None,
        forbidden: Any = None,
        potential: PotentialFamily | None = None,
        exact: Any = None,
        n_clusters: int = 1,
    ) -> None:
        self.states = states
        self.forbidden = forbidden
        self.potential = potential
        self.exact = exact
        self.n_clusters = n_clusters

    def _setup(self, table: Sequences) -> None:
        check_one_column(table, "A chain on labels")
        settings = self.settings_
        if not settings.order:
            raise ValueError("With covariates, times or clusters, a chain on labels needs order 1 or more.")
        self.declared_ = self._declared_shift(table)
        self.states_ = self.declared_.symbols
        values = self._encode(table, training=True)
        potential = self.potential and self.potential.for_prior(self.declared_, settings.prior, settings.fixed)
        self.structure_ = Structure(settings.order, potential, settings.design, n_clusters=self.n_clusters)
        self.structure_ = self.structure_.timed(
            self.declared_, self.exact, table.elapsed, None if self.shares_rates else values[:, 0]
        )
        self.shift_ = self.declared_
        dynamics = self._dynamics()
        self.settings_ = settings._replace(order=dynamics.order)
        self.loss_ = Direct()
        self.loss_.prepare(Setting(values, [self.states_], ["state"], self.states_, dynamics.windows))

    def _declared_shift(self, table: Sequences) -> Shift:
        """Return the states, and the moves that the settings allow."""
        states = table.labels(0) if self.states is None else read_states(self.states)
        return Shift(states, self.forbidden or (), one_sided=not self.settings_.stationary)

    def _dynamics(self) -> Dynamics:
        return self.structure_.dynamics(self.shift_, learns_start=not self.settings_.stationary)

    def _encode(self, table: Sequences, training: bool) -> Array:
        if (training or self.states is not None) and (unseen := table.unseen(0, self.states_)):
            raise ValueError(
                f"X holds {unseen[:5]}, which are not among the states {self.states_[:20].tolist()}. Declare them all "
                "with model=CategoricalChain(states=...)."
            )
        return table.numbers([self.states_])

    @property
    def _n_opening(self) -> int:
        return 0 if self.settings_.stationary or self.n_clusters > 1 else self.settings_.order

    def unfinished(self, table: Sequences, cuts: Cuts) -> Array:
        runs = self.runs(table, cuts)
        firsts = table.offsets[:-1].copy()  # the type of a sequence depends on all its rows
        if self.n_clusters == 1:
            is_long = runs.stops - runs.starts >= self.settings_.order
            sequence = np.searchsorted(firsts, runs.starts[is_long], side="right") - 1
            np.maximum.at(firsts, sequence, runs.stops[is_long] - self.settings_.order)
        return firsts

    def impossible(self, runs: Runs) -> Array:
        return self._unadapted().core.impossible_moves(runs.data)  # type: ignore[attr-defined]

    def _unadapted(self) -> "LabelChain":
        """Return a copy in which only the settings rule out any move."""
        model = copy(self)
        model.shift_ = self.declared_
        model._chart(np.zeros(len(self.states_)))
        return model

    def _space(self, statistics: Rows) -> ParameterSpace:
        codes, is_first = _seen_codes(statistics)
        self.shift_ = self._with_absorbing(codes, is_first)
        return self._chart(np.bincount(codes[is_first], minlength=len(self.states_)))

    def _with_absorbing(self, codes: Array, is_first: Array) -> Shift:
        """Return the declared shift, less the moves out of states that the data show to absorb."""
        if not self._finds_absorbing:
            return self.declared_
        n_states = len(self.states_)
        moves = Tally.of((codes[:-1] * n_states + codes[1:])[~is_first[1:]], 2)
        states = self.states_.tolist()
        absorbing = find_absorbing(Counts(self.states_, moves, Tally.of(codes[:0], 1)))
        exits = [(states[i], states[j]) for i in absorbing for j in range(n_states) if i != j]
        return Shift(self.states_, [*self.declared_.forbidden, *exits], one_sided=True) if exits else self.declared_

    @property
    def _finds_absorbing(self) -> bool:
        return not self.settings_.stationary and self.potential is None

    def _chart(self, n_starts: Array) -> ParameterSpace:
        """Set `whole_space_` and `coords_`, and return the space. `n_starts` counts the sequences' first states."""
        dynamics, settings = self._dynamics(), self.settings_
        self.coords_ = dynamics.coords()
        space = dynamics.space({}, settings.prior, settings.fixed, self.coords_)
        # A Dirichlet factor fits log ratios, where the sampler of hidden models prefers cube roots.
        own = {name: Ratios(each) if isinstance(each, RootSimplex) else each for name, each in space.items()}
        if not self._n_opening:
            self.whole_space_ = ParameterSpace(own)
            return self.whole_space_
        start = (1 / len(n_starts) + n_starts[dynamics.graph.words[:, -1]]) * (space["initial"].fixed != 0)
        self.whole_space_ = ParameterSpace(own | {"initial": space["initial"].with_fixed(start / start.sum())})
        return ParameterSpace({name: each for name, each in own.items() if name != "initial"})

    def price(self) -> float:
        return super().price() + self._finds_absorbing * len(self.states_) * np.log(2)

    def describe(self) -> str:
        if self.potential is not None:
            return f"a Gibbs measure of {self.potential!r}"
        return self.structure_.describe()

    def unpaid(self) -> tuple[str, ...]:
        states = (f"it has no states but the {len(self.states_):,} seen",) * (
            self.states is None and not self.shares_rates
        )
        visits = (_VISITS,) * (self.structure_.clock is not None)
        absorbing = dict.fromkeys(word[0] for word in self.shift_.forbidden if word not in self.declared_.forbidden)
        absorbs = (f"it never leaves {' or '.join(map(repr, absorbing))}",) * bool(absorbing)
        return states + absorbs + self.structure_.unpaid() + visits

    def open_guard(self) -> Guard:
        return MoveGuard(Surprises.empty(len(self.states_)), self._can_reenter())

    def _can_reenter(self) -> bool:
        """Tell whether the chain can leave an exact state, pass through states that are not exact, and come back."""
        clock = self.structure_.clock
        if clock is None:
            return False
        chain: Any = self.structure_._replace(n_clusters=1).dynamics(self.shift_, learns_start=True)
        direct = chain.direct
        between = np.isfinite(floyd_warshall((direct * ~clock.exact).astype(float))) & ~clock.exact
        return bool(np.any(np.diag(between @ direct) & clock.exact))

    @property
    def contexts_(self) -> Array:
        return self.states_[self.core.dynamics.graph.words]

    def matrices(self, draws: Draws, covariates: Array | None, elapsed: float | None) -> Array:
        return self.core.dynamics.matrix_at(self.whole(draws), covariates, elapsed)

    def transition_matrix(self, belief: Belief) -> Array:
        """Return the posterior mean of ``transition`` or, in continuous time, of the matrix for a unit of time."""
        if "transition" in self.space_:
            return belief["transition"].mean()
        return self.matrices(self.averaged(belief).draws, None, None).mean(0)

    def predict_proba(self, belief: Belief, runs: Runs) -> Array:
        """Return the law (n_rows, n_states) of the row after each row."""
        return self.averaged(belief).ahead(runs.data)  # type: ignore[attr-defined]

    def predict(self, belief: Belief, runs: Runs) -> Array:
        return self.states_[self.predict_proba(belief, runs).argmax(1)]

    def sample_rows(self, belief: Belief, horizon: Horizon, rng: np.random.Generator) -> Array:
        return self.states_[super().sample_rows(belief, horizon, rng).astype(np.intp)]


def _seen_codes(rows: Rows) -> tuple[Array, Array]:
    """Return the codes of the rows that are not missing, and which of them is the first of its sequence."""
    is_seen = ~np.isnan(rows.values[:, 0])
    sequence = np.cumsum(rows.restart)[is_seen]
    return rows.values[is_seen, 0].astype(np.intp), np.diff(sequence, prepend=-1) > 0
