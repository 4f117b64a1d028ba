"""``model="auto"``: which model explains a table, and which rivals the certificate must allow for."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, gammaln

from skmarkov._sequences import Sequences
from skmarkov._sequences.columns import show
from skmarkov._typing import Array
from skmarkov.models.autoregression import Autoregression
from skmarkov.models.base import ChainModel, ChainOptions
from skmarkov.models.birth_death import BirthDeath
from skmarkov.models.categorical import CategoricalChain
from skmarkov.models.conjugate import DirichletRows
from skmarkov.models.graph import MAX_PROBABILITIES
from skmarkov.models.linear import ConjugateAutoregression
from skmarkov.models.linear_priors import conjugate_prior
from skmarkov.models.moments import Moments
from skmarkov.models.runs import Cuts

MAX_CODES = 20  # up to this many whole numbers are never taken for measurements, if they recur
_FEWEST_SINGLES = 4  # values seen once, which show that more are to come if they also make up this share of the rows:
_SHARE_OF_SINGLES = 0.2
MAX_SEAMS = 2
_GLANCE = 1024


class Choice(NamedTuple):
    """The `model` chosen, the `rivals` that may hold the truth in its place, and the `price` of choosing."""

    model: ChainModel
    rivals: tuple[ChainModel, ...] = ()
    price: float = 0.0


def choose_model(table: Sequences, settings: ChainOptions) -> Choice:
    """Choose by the kinds of the columns; for one column of whole numbers, by marginal likelihood."""
    if "label" in table.kinds and not _are_flags(table):
        return Choice(CategoricalChain())
    if table.kinds != ("integer",):
        return Choice(Autoregression())
    named = {name for given in (settings.prior, settings.fixed) if isinstance(given, Mapping) for name in given}
    candidates = [kind for kind in _EVIDENCE if named <= set(kind.parameter_names)] or [CategoricalChain]
    if len(candidates) == 1:
        return Choice(candidates[0]())
    price, plain = float(np.log(len(candidates))), ChainOptions(settings.order)
    if _are_codes(table):
        candidates.remove(Autoregression)
    if settings.order != 1 or not _may_be_a_walk(table):
        candidates.remove(BirthDeath)
    best = candidates[0] if len(candidates) == 1 else max(candidates, key=lambda kind: _EVIDENCE[kind](table, plain))
    # A categorical chain holds every birth-death chain, and densities are no rivals of masses.
    return Choice(best(), (CategoricalChain(),) * (best is BirthDeath), price)


def _are_flags(table: Sequences) -> bool:
    """Tell whether there are several columns whose only labels are True and False, which then count as 1 and 0."""
    columns = [j for j, kind in enumerate(table.kinds) if kind == "label"]
    return table.n_columns > 1 and all(table.labels(j).dtype == bool for j in columns)


def _are_codes(table: Sequences) -> bool:
    """Tell whether one column of whole numbers has few values, which recur."""
    labels = table.labels(0)
    if len(labels) > MAX_CODES:
        return False
    if len(labels) <= _SHARE_OF_SINGLES * table.n_rows:
        return True
    codes = table.codes(0, labels)
    counts = np.bincount(codes[codes >= 0])
    n_singles = np.count_nonzero(counts == 1)
    return bool(n_singles < _FEWEST_SINGLES or n_singles <= _SHARE_OF_SINGLES * counts.sum())


def check_still_labels(model: ChainModel, table: Sequences) -> None:
    """Refuse measurements in a stream whose first rows were taken for labels."""
    if not isinstance(model, CategoricalChain) or table.kinds == ("label",):
        return
    if table.kinds == ("integer",):
        n_labels = len(model.states_) + len(new := table.unseen(0, model.states_))
        if not new or n_labels <= max(MAX_CODES, 2 * len(model.first_states_)):
            return
        if not isinstance(choose_model(table, ChainOptions(model.settings_.order)).model, Autoregression):
            return
    raise ValueError(
        f"The first call of partial_fit saw only the whole numbers {show(model.first_states_)} and took them for "
        "labels, but X looks like measurements. Start again with model='autoregressive', or with model='categorical' "
        "if they are labels."
    )


def _may_be_a_walk(table: Sequences) -> bool:
    """Glance at the first rows, which settles it for nearly all other data."""
    labels = table.labels(0)
    codes = table.codes(0, labels)[:_GLANCE]
    is_move = (codes[1:] >= 0) & (codes[:-1] >= 0) & ~np.isin(np.arange(1, len(codes)), table.offsets[:_GLANCE])
    return bool(np.count_nonzero(abs(np.diff(labels[codes].astype(float)))[is_move] != 1) <= MAX_SEAMS)


def _log_flat_dirichlet(counts: Array, totals: Array, n_labels: int) -> float:
    return float(gammaln(counts + 1).sum() + (gammaln(n_labels) - gammaln(totals + n_labels)).sum())


def _cell(table: Sequences) -> float:
    """Return the spacing of the coarsest grid that holds the values."""
    return float(max(np.gcd.reduce(np.diff(table.labels(0))), 1))


def _categorical_evidence(table: Sequences, settings: ChainOptions) -> float:
    n_labels = len(table.labels(0))
    if n_labels**2 > MAX_PROBABILITIES or n_labels ** (settings.order + 1) >= 2**62:
        return -np.inf
    model = CategoricalChain().prepare(table, settings)
    runs = model.runs(table, Cuts(table.offsets), training=True)
    statistics = model.certifiable(model.summarise(runs, settings.order, False))
    steps = statistics.steps
    rows = np.unique(steps.keys // n_labels, return_inverse=True)[1]
    evidence = _log_flat_dirichlet(steps.counts, np.bincount(rows, steps.counts), n_labels)
    if n_labels > MAX_CODES:  # the flat prior would hide that the chain is sticky or sparse
        model.adapt(statistics)
        evidence = max(evidence, DirichletRows(model.rows_, statistics, 1.0).log_evidence - model.price())
    n_cells = np.ptp(table.labels(0)) / _cell(table) + 1  # the other models can give any of them; we must name ours
    naming = -np.log(n_cells + 1) - betaln(n_labels + 1, n_cells - n_labels + 1)
    return evidence - naming


def _birth_death_evidence(table: Sequences, settings: ChainOptions) -> float:
    model = BirthDeath().prepare(table, settings)
    runs = model.runs(table, Cuts(table.offsets))
    seams, n_steps = model.impossible(runs), len(runs.steps(1))
    if not n_steps or len(seams) > min(MAX_SEAMS, n_steps / 20):
        return -np.inf
    moves = model.summarise(model.runs(table, Cuts(table.offsets, breaks=seams)), 1, False)
    counts = np.array(moves.free(*model.adapt(moves).ends_))
    seam_cost = len(seams) * np.log(n_steps * len(table.labels(0)))
    return _log_flat_dirichlet(counts, counts.sum(keepdims=True), 2) - seam_cost


def _autoregressive_evidence(table: Sequences, settings: ChainOptions) -> float:
    """Spread each whole number over its cell of the grid, so that a density can be compared with masses."""
    model, cell = Autoregression().prepare(table, settings), _cell(table)
    moments = model.summarise(model.runs(table, Cuts(table.offsets)), settings.order, False)
    steps = moments.steps.copy()
    steps[-1, -1] += moments.n_steps * (cell / model.scaling_.spread[0]) ** 2 / 12
    model.adapt(Moments(steps, moments.starts, moments.origins))
    prior = conjugate_prior(model.noise_, settings.order)
    return ConjugateAutoregression(
        prior, model.scaling_, model.statistics_, 1.0
    ).log_evidence + moments.n_steps * np.log(cell)


_EVIDENCE: dict[type[ChainModel], Callable[[Sequences, ChainOptions], float]] = {
    CategoricalChain: _categorical_evidence,
    BirthDeath: _birth_death_evidence,
    Autoregression: _autoregressive_evidence,
}
