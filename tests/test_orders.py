"""``order="auto"``: context trees for labels, and evidence for autoregressions."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal, special
from tempered_oracles import walk

from skmarkov import TemperedVBMarkov, datasets
from skmarkov.models import BirthDeath, CategoricalChain, ContextTree
from skmarkov.models.trees import Trees

# The chance of a 1 after each context, oldest label first.
LEAVES = {(1,): 0.3, (1, 0): 0.8, (0, 0, 0): 0.15, (1, 0, 0): 0.6}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def leaf_of(past, leaves):
    return next(leaf for leaf in leaves if tuple(past[len(past) - len(leaf) :]) == leaf)


def variable_memory(rng, n_steps):
    x = [0, 0, 0]
    for uniform in rng.random(n_steps):
        x.append(int(uniform < LEAVES[leaf_of(x[-3:], LEAVES)]))
    return np.array(x)


def all_trees(n_labels, depth, node=()):
    """Yield the leaves and the log prior of every tree."""
    split = 2.0 ** (1 - n_labels)
    yield [node], np.log1p(-split) if len(node) < depth else 0.0
    if len(node) < depth:
        for parts in itertools.product(*(list(all_trees(n_labels, depth, (a, *node))) for a in range(n_labels))):
            yield [leaf for leaves, _ in parts for leaf in leaves], np.log(split) + sum(prior for _, prior in parts)


def weighed_trees(words, n_labels, concentration, alpha):
    """Return each tree's concentrations by leaf, and its log prior plus log evidence."""
    trees, logs = [], []
    for leaves, total in all_trees(n_labels, words.shape[1] - 1):
        rows = {leaf: np.full(n_labels, concentration) for leaf in leaves}
        for *past, label in words.tolist():
            rows[leaf_of(past, leaves)][label] += alpha
        before = special.gammaln(n_labels * concentration) - n_labels * special.gammaln(concentration)
        logs.append(
            total + sum(before + special.gammaln(row).sum() - special.gammaln(row.sum()) for row in rows.values())
        )
        trees.append(rows)
    return trees, np.array(logs)


@pytest.mark.parametrize(("n_labels", "depth"), [(2, 3), (3, 2)])
def test_the_average_is_over_every_tree(rng, n_labels, depth, monkeypatch):
    monkeypatch.setattr("skmarkov.models.context_tree.CLEAR_NATS", np.inf)
    x = variable_memory(rng, 60)  # a third label is declared but never seen
    words = np.lib.stride_tricks.sliding_window_view(x, depth + 1)
    fitted = TemperedVBMarkov(0.7, model=ContextTree(range(n_labels)), order=depth).fit(x)
    concentration = fitted.model_.concentration_
    trees, logs = weighed_trees(words, n_labels, concentration, 0.7)

    def average(statistic, past):
        return special.softmax(logs) @ [statistic(rows[leaf_of(past, rows)]) for rows in trees]

    assert fitted.elbo_ == pytest.approx(special.logsumexp(logs))
    for past in itertools.product(range(n_labels), repeat=depth):
        assert_allclose(fitted.predict_proba(list(past))[-1], average(lambda row: row / row.sum(), past))
        assert_allclose(fitted.forecast(list(past), 1).proba[0], fitted.predict_proba(list(past))[-1])
    expected = sum(
        average(lambda row: special.digamma(row) - special.digamma(row.sum()), word[:-1])[word[-1]] for word in words
    )
    assert fitted.certificate_.terms["KL"] == pytest.approx(0.7 * expected - special.logsumexp(logs))
    draws = fitted.posterior_.sample(4000, rng)["transition"]
    squares = [average(lambda row: row * (row + 1) / row.sum() / (row.sum() + 1), past) for past in fitted.contexts_]
    assert_allclose(draws.mean(0), fitted.transition_matrix_, atol=0.015)
    assert_allclose((draws**2).mean(0), squares, atol=0.015)

    trees, logs = weighed_trees(words, n_labels, concentration, 1)
    seen = {leaf for leaf, row in trees[logs.argmax()].items() if row.max() >= 1 + concentration}
    assert set(fitted.model_.tree_) == seen
    _, firsts, counts = np.unique(words, axis=0, return_index=True, return_counts=True)
    without = [special.logsumexp(weighed_trees(np.delete(words, i, 0), n_labels, concentration, 1)[1]) for i in firsts]
    score = Trees.best(fitted.model_.statistics_.steps, n_labels).left_out_score()
    assert score == pytest.approx(counts @ (special.logsumexp(logs) - np.array(without)))


def test_the_true_tree_is_found_and_reads_well(rng):
    x = variable_memory(rng, 5000)
    fitted = pickle.loads(pickle.dumps(TemperedVBMarkov(order="auto").fit(x)))
    tree = fitted.model_.tree_
    assert fitted.order_ == 3
    assert {leaf: row[1] / (row[0] + row[1]) for leaf, row in tree.items()} == pytest.approx(LEAVES, abs=0.05)
    assert repr(tree).splitlines()[-1].startswith("    1 -> 0 0.")
    assert np.mean(fitted.sample(5000, 0)) == pytest.approx(x.mean(), abs=0.04)
    assert fitted.loss_bound(x).bound > -fitted.score(x)
    assert TemperedVBMarkov(order="auto").fit(rng.integers(3, size=2000)).order_ == 0


def test_held_out_loss_is_that_of_the_best_order():
    train, test = np.split(datasets.load_lambda_phage().data, [40_000])
    best = max(TemperedVBMarkov(order=order).fit(train).score(test) for order in (2, 3, 4, 5))
    assert TemperedVBMarkov(order="auto").fit(train).score(test) > 1.002 * best


def test_the_certificate_pays_and_covers_memory_too_weak_to_be_chosen(rng):
    for _ in range(5):
        x = [0, 0, 0]
        for uniform in rng.random(3000):
            x.append(int(uniform < 0.47 + 0.06 * x[-3]))
        fitted = TemperedVBMarkov(order="auto", model="categorical").fit(x)
        ones = fitted.predict_proba(x)[2:-1, 1]
        truth = 0.47 + 0.06 * np.array(x[:-3])
        assert -2 * np.log(np.sqrt(ones * truth) + np.sqrt((1 - ones) * (1 - truth))).mean() < fitted.risk_bound_ < 0.1
        assert "order at most 6" in fitted.certificate_.assumptions[0]
        assert fitted.certificate_.terms["price"] >= np.log(13 * 2)


@pytest.mark.parametrize("coef", [[], [0.6], [0.5, 0, 0, -0.4]])
def test_an_autoregression_finds_its_order(rng, coef):
    X = signal.lfilter([1], [1, *np.negative(coef)], rng.normal(size=(1500, 2)), axis=0)
    for columns in X[:, :1], 1e6 * X + 5:
        fitted = TemperedVBMarkov(order="auto").fit(columns)
        assert fitted.order_ == len(coef)
        assert fitted.certificate_.n_steps < 1500 - 20
    assert TemperedVBMarkov(order="auto", reference=2).fit(X[:, :1]).order_ <= 2


def test_sunspots_have_the_published_order():
    assert TemperedVBMarkov(order="auto").fit(datasets.load_sunspots().data).order_ == 9


def test_auto_with_other_settings(rng):
    x = variable_memory(rng, 3000)
    auto = TemperedVBMarkov(order="auto")
    assert auto.fit(list(x[:3000].reshape(-1, 3))).order_ == 2
    assert auto.fit([x[:1500], x[1500:]], sequence_weight=[1, 1]).order_ == 3
    assert auto.fit(np.where(np.arange(len(x)) % 40 == 5, np.nan, x)).order_ == 3
    assert auto.fit(x[:2000]).partial_fit(x[2000:]).model_.statistics_.n_steps == 3000
    assert isinstance(auto.fit(walk(rng, 500)).model_, BirthDeath)
    for tiny in ["a"], ["a", "a", "a"], ["a", "b"], [[0.5], [0.7], [0.1]]:
        assert np.isfinite(auto.fit(tiny).score(tiny))
    golden = TemperedVBMarkov(order="auto", model=CategoricalChain(forbidden=[(1, 1, 1)])).fit([0, 1, 1, 0, 0, 1] * 5)
    assert golden.score([1, 1, 1]) == -np.inf
    for settings in {"fixed": {"transition": np.eye(2)}}, {"n_clusters": 2}:
        with pytest.raises(ValueError, match="as a number"):
            TemperedVBMarkov(order="auto", **settings).fit(x)


@pytest.mark.parametrize("seed", range(3))
def test_a_sticky_chain_of_many_labels_has_order_one(seed):
    rng = np.random.default_rng(seed)
    x = np.cumsum((rng.random(3000) > 0.9) * rng.integers(12, size=3000)) % 12
    assert TemperedVBMarkov(order="auto", model="categorical").fit(x).order_ == 1
