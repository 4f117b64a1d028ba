"""The chain of variable memory: labels whose context is as long as the data need."""

from typing import Any

import numpy as np

from skmarkov._typing import Array
from skmarkov.models.base import Belief
from skmarkov.models.categorical import CategoricalChain
from skmarkov.models.contexts import Contexts
from skmarkov.models.learned import BIT
from skmarkov.models.transition import with_default
from skmarkov.models.trees import CONCENTRATIONS, TreeRows, Trees
from skmarkov.models.words import Counts

CLEAR_NATS = 3.0  # a clear lead is at least this, and this share of the loss:
_CLEAR_SHARE = 0.003
_LEAVES_SHOWN = 40
_LABELS_SHOWN = 5


class Leaves(dict[tuple, dict[Any, float]]):
    """Contexts, oldest label first, each with how often each label followed it. It prints a line for each."""

    def __repr__(self) -> str:
        shown = list(self.items())[:_LEAVES_SHOWN]
        names = [" ".join(map(str, context)) or "(any)" for context, _ in shown]
        width = max(map(len, names), default=0)
        lines = [f"{name:>{width}} -> {_describe(row)}" for name, (_, row) in zip(names, shown, strict=True)]
        return "\n".join(lines + [f"... {len(self) - len(shown):,} more"] * (len(self) > len(shown)))


def _describe(row: dict[Any, float]) -> str:
    total = sum(row.values())
    commonest = sorted(row, key=row.__getitem__, reverse=True)[:_LABELS_SHOWN]
    shares = [f"{label} {row[label] / total:.2f}" for label in commonest] + ["..."] * (len(row) > len(commonest))
    return f"{', '.join(shares)} ({total:,.0f} steps)"


def is_clearly_better(score: float, other: float) -> bool:
    """Compare two log probabilities of the same steps."""
    return score - other > max(CLEAR_NATS, _CLEAR_SHARE * abs(score))


class ContextTree(CategoricalChain):
    """A categorical chain that averages over all context trees up to the depth `order`. ``order="auto"`` fits it.

    A tree gives each past a context of its own length. Where rows that lean on shorter contexts predict clearly
    better, as in natural language, it is a :class:`CategoricalChain` of that order. So it is with forbidden words,
    absorbing states, gaps, a prior or fixed values, a stationary start or a Gaussian family.

    Parameters
    ----------
    states, forbidden
        See :class:`CategoricalChain`.

    Attributes
    ----------
    tree_ : dict
        The leaves of the most probable tree that training showed: for each context, oldest label first, how often
        each label followed.
    concentration_ : float or None
        Of each entry of a leaf's Dirichlet prior; None if the trees are not averaged.

    References
    ----------
    Kontoyiannis, Mertzanis, Panotopoulou, Papageorgiou and Skoularidou, "Bayesian context trees", arXiv 2007.14900.
    """

    def _with_prior(self, rows: Contexts, statistics: Counts) -> tuple[Contexts, float]:
        smoothed, price, score = with_default(rows, self.settings_, statistics, self.bridges_)
        self.concentration_ = None
        steps = statistics.steps.rounded()
        if self._may_average(smoothed) and len(steps.keys):
            trees = Trees.best(steps, len(rows.labels))
            if not is_clearly_better(score, trees.left_out_score()):
                self.concentration_ = trees.concentration
                return rows, 0.0
        return smoothed, price

    def _may_average(self, rows: Contexts) -> bool:
        settings = self.settings_
        is_plain = not (rows.is_constrained or len(rows.absorbing) or settings.prior or settings.stationary)
        return is_plain and self.bridges_ is None and settings.family in ("beta", "exact")

    @property
    def tree_(self) -> Leaves:
        leaves = Leaves()
        labels = self.states_
        if not self.statistics_.n_steps:
            return leaves
        trees = Trees.best(self.statistics_.steps, len(labels))
        found: list[Any] = []
        for layer, is_leaf in zip(trees.layers, trees.most_probable(), strict=True):
            is_kept = is_leaf[layer.rows]
            codes = self.rows_.words(layer.words.keys[is_kept], layer.words.length)
            found += zip(codes.tolist(), labels[codes].tolist(), layer.words.counts[is_kept].tolist(), strict=True)
        for _, (*context, label), count in sorted(found, key=lambda entry: entry[0][-2::-1]):
            leaves.setdefault(tuple(context), {})[label] = count
        return leaves

    def price(self) -> float:
        return super().price() + BIT + (self.concentration_ is not None) * float(np.log(len(CONCENTRATIONS)))

    def conjugate(self, alpha: float) -> Any:
        if self.concentration_ is None:
            return super().conjugate(alpha)
        return TreeRows(self.rows_, self.statistics_, alpha, self.concentration_)

    def forecast_risk(self) -> Any:
        return super().forecast_risk() if self.concentration_ is None else None

    def widened(self) -> CategoricalChain:
        return CategoricalChain(self.states, self.forbidden)

    def _predicting(self, belief: Belief) -> Contexts:
        return self.rows_ if self.concentration_ is None else belief.law.predicting

    def transition_matrix(self, belief: Belief) -> Array:
        if self.concentration_ is None:
            return super().transition_matrix(belief)
        return self.rows_.normalised(*self.rows_.own_table(belief.law.weights))
