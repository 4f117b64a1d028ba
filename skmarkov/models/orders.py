"""``order="auto"``: how far back a table's memory reaches, and how far the certificate must allow for."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skmarkov._sequences import Sequences
from skmarkov._typing import Array
from skmarkov.models.autoregression import Autoregression
from skmarkov.models.backoff import Backoff
from skmarkov.models.base import ChainModel, ChainOptions
from skmarkov.models.birth_death import BirthDeath
from skmarkov.models.categorical import CategoricalChain
from skmarkov.models.context_tree import CLEAR_NATS, ContextTree, is_clearly_better
from skmarkov.models.contexts import Contexts
from skmarkov.models.learned import learn_prior
from skmarkov.models.linear import ConjugateAutoregression
from skmarkov.models.linear_priors import conjugate_prior
from skmarkov.models.moments import Moments
from skmarkov.models.runs import NO_ROWS, Cuts, Runs
from skmarkov.models.transition import gives_each_row
from skmarkov.models.trees import Layer, Trees
from skmarkov.models.words import Tally

MAX_DEPTH = 12  # of a context tree
MAX_LAGS = 32
_MAX_LAGGED_VALUES = 128
_MOST_STEPS = 2**20  # by which the order of labels is chosen
_STEPS_PER_LAG = 8
_KEPT = 1 / 3  # the least share of the steps that must have the longest context tried
_PATIENCE = 2  # orders without a gain, after which no higher one is smoothed
_WORDS_ASSUMED = 4  # times the root of the steps: the possible words of the order that the certificate allows for


class Order(NamedTuple):
    """The `model` at the `order` chosen, the order that the certificate `assumes`, and the `price` of choosing."""

    model: ChainModel
    order: int
    assumes: int
    price: float = 0.0


def choose_order(
    model: ChainModel, table: Sequences, weights: Array | None, settings: ChainOptions, most: int
) -> Order:
    """Choose an order up to `most`: for labels by context trees, and for an autoregression by evidence."""
    if isinstance(model, BirthDeath):
        return Order(model, 1, 1)
    if type(model) in (CategoricalChain, ContextTree) and not gives_each_row(settings):
        return _of_labels(ContextTree(**model.get_params()), table, weights, most)
    if isinstance(model, Autoregression) and settings.given("coef")[1] is None:
        return _of_numbers(model, table, settings, most)
    raise ValueError(
        "order='auto' serves an autoregression, or a categorical chain without covariates, times or clusters, whose "
        "`fixed` and `prior` do not depend on the order. Give `order` as a number."
    )


def _deepest(runs: Runs, most: int, width: int = 1) -> int:
    """Return the longest context, up to `most`, that leaves enough steps to judge it by."""
    lengths = runs.stops - runs.starts
    weights = np.ones(len(lengths)) if runs.weights is None else runs.weights
    n_steps = np.array([weights @ np.maximum(lengths - depth, 0) for depth in range(max(most, 1) + 1)])
    is_enough = n_steps >= np.maximum(_KEPT * n_steps[1], _STEPS_PER_LAG * width * np.arange(len(n_steps)))
    return min(max(int(is_enough.sum()) - 1, 1), most)


def _of_labels(model: ContextTree, table: Sequences, weights: Array | None, most: int) -> Order:
    plain = CategoricalChain(model.states).prepare(table, ChainOptions(0))
    runs = plain.runs(table, Cuts(table.offsets, weights=weights), training=True)
    n_labels = len(runs.labels)
    least = max((len(word) - 1 for word in model.forbidden or () if hasattr(word, "__len__")), default=0)
    deepest = _deepest(runs, min(most, MAX_DEPTH, int(61.9 / np.log2(max(n_labels, 2))) - 1))
    head = replace(runs, stops=np.minimum(runs.stops, runs.starts[0] + _MOST_STEPS))
    steps = Tally.along(head, n_labels, deepest + 1, deepest).rounded()
    if not len(steps.keys):
        return Order(model, max(deepest, least), max(deepest, least))
    trees = Trees.best(steps, n_labels)
    order, score = _best_smoothed(trees.layers, runs.labels)
    if not is_clearly_better(score, trees.left_out_score()):
        order = _needed_depth(trees)
    order = max(order, least)
    affordable = int(np.log(_WORDS_ASSUMED * np.sqrt(steps.counts.sum())) / np.log(max(n_labels, 2))) - 1
    return Order(model, order, max(order, min(affordable, deepest)), float(np.log(max(MAX_DEPTH, least) + 1)))


def _needed_depth(trees: Trees) -> int:
    """Return the least depth beyond which the trees gain no clear evidence."""
    depths = range(len(trees.layers))
    evidences = np.array([replace(trees, layers=trees.layers[: depth + 1]).log_evidence for depth in depths])
    return int(np.argmax(evidences > evidences.max() - CLEAR_NATS))


def _best_smoothed(layers: list[Layer], labels: Array) -> tuple[int, float]:
    """Return the order whose learned prior best predicts the steps left out, and that score."""
    best = 0
    best_score = best_reach = -np.inf
    for order, layer in enumerate(layers):
        flat = Contexts(labels, order, NO_ROWS, {}, Backoff.alike(np.ones(len(labels)), order))
        learned = learn_prior(layer.words, flat)
        # A longer context leans on the uncapped shorter one, which would otherwise pass for a gain from memory.
        if is_clearly_better(learned.score, best_reach):
            best = order
            best_score = learned.score
            best_reach = max(learned.score, learned.uncapped_score)
        elif order >= best + _PATIENCE:
            break
    return best, best_score


def _of_numbers(model: Autoregression, table: Sequences, settings: ChainOptions, most: int) -> Order:
    """Compare the orders on the same steps, under conjugate priors with the same noise."""
    side = table.n_columns
    plain = ChainOptions(0, design=settings.design)
    runs = model.prepare(table, plain).runs(table, Cuts(table.offsets))
    usual = int(10 * np.log10(table.n_rows))
    deepest = _deepest(runs, min(most, MAX_LAGS, max(min(usual, _MAX_LAGGED_VALUES // side), 1)), side)
    widest = model.prepare(table, plain._replace(order=deepest))
    moments = widest.certifiable(widest.summarise(runs, deepest, False))
    widest.adapt(moments)
    n_inputs = widest.scaling_.n_inputs
    evidences = []
    for order in range(deepest + 1):
        kept = np.r_[: 1 + n_inputs, -(order + 1) * side : 0]
        own = Moments(moments.steps[np.ix_(kept, kept)], np.zeros((1 + order * side,) * 2), moments.origins)
        prior = conjugate_prior(widest.noise_, order, n_inputs)
        evidences.append(ConjugateAutoregression(prior, widest.scaling_._replace(order=order), own, 1.0).log_evidence)
    return Order(model, int(np.argmax(evidences)), deepest, float(np.log(MAX_LAGS + 1)))
