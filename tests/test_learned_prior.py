"""The default prior of a categorical chain: what it learns, what it costs, and the states that absorb."""

import itertools
import re
import tracemalloc
from collections import Counter
from pydoc_data.topics import topics

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from tempered_oracles import chain

from skmarkov import TemperedVBMarkov, chains
from skmarkov.models import CategoricalChain, label_forecasts
from skmarkov.models.learned import table_price
from skmarkov.models.words import Tally

FLAT = {"transition": 1}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def words():
    return np.array(re.findall("[a-z]+", " ".join(topics.values()).lower())[:30_000])


def lazy_walk(n_states):
    matrix = 0.25 * (np.eye(n_states, k=1) + np.eye(n_states, k=-1))
    return matrix + np.diag(1 - matrix.sum(1))


def visits(rng, n_visits=2000):
    ends = rng.permutation(np.where(np.arange(n_visits) % 50 < 11, "buy", "leave"))
    return [np.array(["home", *["item"] * (rng.geometric(0.5) - 1), end]) for end in ends]


@pytest.mark.parametrize("model", ["auto", "categorical"])
def test_a_large_sticky_chain_stays(rng, model):
    x = np.cumsum((rng.random(5000) > 0.9) * rng.integers(1, 50, 5000)) % 50
    stay = TemperedVBMarkov(model=model).fit(x).posterior_["transition"]
    low, high = map(np.diag, stay.interval())
    assert np.diag(stay.mean()).mean() == pytest.approx(0.9, abs=0.015)
    assert np.mean((low < 0.9) & (high > 0.9)) >= 0.9


def test_a_slow_timescale_and_a_hitting_time_are_covered(rng):
    folded = np.cumsum(rng.choice([-1, 0, 0, 1], 20_000)) % 50  # a path of lazy_walk(25)
    posterior = TemperedVBMarkov(model="categorical").fit(np.minimum(folded, 49 - folded)).posterior_
    draws = posterior.sample(200, rng)["transition"]
    timescales = -1 / np.log(np.sort(abs(np.linalg.eigvals(draws)))[:, -2])
    for values, expected in (
        (timescales, -1 / np.log((1 + np.cos(np.pi / 25)) / 2)),
        (chains.hitting_time(draws, [24])[:, 0], 2 * 24 * 25),
    ):
        low, high = np.quantile(values, [0.025, 0.975])
        assert 0.4 * expected < low < expected < high < 2.5 * expected


def test_an_unseen_move_goes_nearby(rng):
    x = np.cumsum(rng.choice([-2, -1, 0, 1, 2], 3000, p=[0.02, 0.2, 0.56, 0.2, 0.02])) % 60
    matrix = TemperedVBMarkov(model=CategoricalChain(range(60))).fit(x).transition_matrix_
    states = np.setdiff1d(x, x[:-1][np.diff(x) % 60 == 2])
    assert np.median(matrix[states, (states + 2) % 60] / matrix[states, (states + 30) % 60]) > 100


def test_dense_rows_keep_the_flat_prior(rng):
    x = chain(rng, 2000, rng.dirichlet(np.ones(10), 10))
    counts = np.bincount(10 * x[:-1] + x[1:], minlength=100).reshape(10, 10) + 1
    fitted = TemperedVBMarkov(1).fit(x)
    assert_allclose(fitted.transition_matrix_, counts / counts.sum(1, keepdims=True))
    assert fitted.model_.price() == pytest.approx(np.log(2))


def test_the_prior_does_not_depend_on_alpha_or_on_the_labels_names(rng):
    x = chain(rng, 600, lazy_walk(12))
    counts = np.bincount(12 * x[:-1] + x[1:], minlength=144).reshape(12, 12)
    names = rng.permutation(12)
    low, high = (TemperedVBMarkov(alpha, model=CategoricalChain(range(12))) for alpha in (0.1, 1))
    prior = low.fit(x).posterior_["transition"].a - 0.1 * counts
    assert prior[0, 11] < 0.1
    assert_allclose(high.fit(names[x]).posterior_["transition"].a[np.ix_(names, names)] - counts, prior)


def kneser_ney(train, context, label, n_labels):
    """By the definition, with a discount of 3/4. `train` maps each context to its row of counts."""
    if context is None:
        return 1 / n_labels
    shorter = kneser_ney(train, context[1:] if context else None, label, n_labels)
    row = train.get(context, {})
    return (max(row.get(label, 0) - 0.75, 0) + 0.75 * len(row) * shorter) / sum(row.values()) if row else shorter


@pytest.mark.parametrize(("by_letter", "order"), [(True, 5), (False, 1), (False, 2)])
def test_text_is_predicted_as_well_as_by_kneser_and_ney(words, by_letter, order):
    labels, x = np.unique(list(" ".join(words[:6000])) if by_letter else words, return_inverse=True)
    train, test = x[:-1000], x[-1000:]
    grams = Counter(map(tuple, np.lib.stride_tricks.sliding_window_view(train, order + 1).tolist()))
    rows = {}
    for _ in range(order + 1):
        for word, count in grams.items():
            rows.setdefault(word[:-1], {})[word[-1]] = count
        grams = Counter(word[1:] for word in grams)
    windows = np.lib.stride_tricks.sliding_window_view(test, order + 1).tolist()
    expected = np.mean([np.log(kneser_ney(rows, tuple(word[:-1]), word[-1], len(labels))) for word in windows])
    fitted = TemperedVBMarkov(model=CategoricalChain(range(len(labels))), order=order).fit(train)
    assert fitted.score_steps(test)[order:].mean() > 1.03 * expected


def test_words_need_no_table(words):
    tracemalloc.start()
    fitted = TemperedVBMarkov(order=2).fit(words)
    scores = fitted.score_steps(words[:300])
    sample = fitted.sample(50, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.3 * 8 * len(fitted.contexts_) * len(fitted.states_)
    assert set(sample[:, 0]) <= set(words)
    proba = fitted.predict_proba(words[:299])
    assert_allclose(proba.sum(1), 1)
    assert_allclose(np.log(proba[np.arange(299), np.searchsorted(fitted.states_, words[1:300])]), scores[1:])
    assert_allclose(fitted.forecast(words[:299], 2).proba[0], proba[-1])


def test_forecasts_and_samples_follow_the_shorter_contexts(words, monkeypatch):
    x = np.array(list(" ".join(words[:300])))
    fitted = TemperedVBMarkov(order=3).fit(x)
    history = list("zzth")
    first = fitted.predict_proba(history)[-1]
    second = first @ [fitted.predict_proba([*history, label])[-1] for label in fitted.states_]
    assert fitted.states_[first.argmax()] == "e"
    assert_allclose(fitted.forecast(history, 2, 0).proba, [first, second], atol=0.01)
    by_graph = np.mean(fitted.sample(20_000, 0) == " ")
    monkeypatch.setattr("skmarkov.models.categorical.MAX_PROBABILITIES", 0)
    monkeypatch.setattr(label_forecasts, "_BLOCK", 100)
    assert_allclose(fitted.predict_proba(history)[-1], first)
    assert_allclose(fitted.forecast(history, 2, 0).proba, [first, second], atol=0.04)
    assert np.mean(fitted.sample(800, 0) == " ") == pytest.approx(by_graph, abs=0.03)


def test_the_prices_of_all_tables_are_a_code():
    tables = (np.reshape(counts, (2, 2)) for counts in itertools.product(range(8), repeat=4) if any(counts))
    assert 0.01 < sum(np.exp(-table_price(Tally.of_table(table, 2), 2)) for table in tables) <= 1


@pytest.mark.parametrize("n_states", [4, 40])
def test_the_certificate_pays_for_the_learned_prior_or_measures_from_the_flat_one(rng, n_states):
    x = chain(rng, 3000, lazy_walk(40) if n_states == 40 else rng.dirichlet(np.full(4, 5), 4))
    fitted = TemperedVBMarkov(model=CategoricalChain(range(n_states)), order=1 if n_states == 40 else 2).fit(x)
    after = fitted.posterior_["transition"].a
    before = fitted.posterior_.prior["transition"].concentration
    assert np.all(before != 1)

    def divergence(prior):
        logs = special.digamma(after) - special.digamma(after.sum(1, keepdims=True))
        cross = special.gammaln(prior.sum(1)).sum() - special.gammaln(prior).sum() + ((prior - 1) * logs).sum()
        return -sum(stats.dirichlet(row).entropy() for row in after) - cross

    routes = [divergence(np.ones_like(before)) + np.log(2), divergence(before) + fitted.model_.price()]
    assert np.argmin(routes) == (n_states == 40)
    assert fitted.certificate_.terms["KL"] + fitted.certificate_.terms["price"] == pytest.approx(min(routes))


def test_states_that_end_their_sequences_absorb(rng):
    X = visits(rng)
    fitted = TemperedVBMarkov().fit(X)
    assert_array_equal(fitted.states_, ["buy", "home", "item", "leave"])
    ever = fitted.posterior_.apply(lambda p: chains.hitting_probability(p["transition"], [0])[:, 1])
    assert ever.mean() == pytest.approx(0.22, abs=0.005)
    assert 0 < fitted.risk_bound_ < 0.05
    assert -20 < fitted.score_steps(["buy", "home"])[1] < np.log(1e-3)
    assert TemperedVBMarkov(prior=FLAT).fit(X).transition_matrix_[0, 0] == pytest.approx(0.25)
    assert fitted.partial_fit([np.array(["buy", "home"])]).transition_matrix_[0, 1] > 0.1


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("padding", [0, 5])
def test_forecasts_stay_in_an_absorbing_state(rng, order, padding):
    X = [np.r_[["start"], visit, visit[-1:].repeat(padding)] for visit in visits(rng, 500)]
    forecast = TemperedVBMarkov(order=order).fit(X).forecast(["start", "home"], 60, 0)
    assert_allclose(forecast.proba[-1, [0, 3]], [0.22, 0.78], atol=0.01)


def test_little_evidence_makes_no_state_absorb(rng):
    slow = [np.r_[np.tile([0] * 200 + [1] * 200, 2), 2, 2, 2] for _ in range(12)]
    for X in np.array([0, 1, 0, 1, 2]), np.r_[rng.integers(2, size=5000), 2], slow:
        assert np.all(TemperedVBMarkov(model="categorical").fit(X).transition_matrix_[2] > 0)
    never_moves = [np.full(5, state) for state in (0, 1)] * 20
    assert np.all(TemperedVBMarkov().fit(never_moves).transition_matrix_ > 0)


def test_what_the_user_declared_overrules_absorption(rng):
    X = visits(rng, 200)
    leaves = TemperedVBMarkov(model=CategoricalChain(forbidden=[("buy", "buy"), ("leave", "item")])).fit(X)
    assert_allclose(leaves.transition_matrix_[[0, 3], [0, 3]], [0, 1])
    assert leaves.score(["leave", "item"]) == -np.inf < leaves.score(["leave", "home"])
    fixed = np.full((4, 4), np.nan)
    fixed[0, 1] = 0.5
    assert_allclose(TemperedVBMarkov(fixed={"transition": fixed}).fit(X).transition_matrix_[[0, 3], [1, 3]], [0.5, 1])


@pytest.mark.parametrize("leak", [0, 0.3])
def test_the_certificate_holds_with_a_learned_prior_and_a_state_that_seems_to_absorb(rng, leak):
    truth = lazy_walk(8)
    truth[-1] = np.r_[leak, np.zeros(6), 1 - leak]
    for _ in range(10):
        X = [path[: np.append(path, 7).argmax() + 1] for path in (chain(rng, 300, truth) for _ in range(15))]
        fitted = TemperedVBMarkov(model=CategoricalChain(range(8))).fit(X)
        affinities = np.sqrt(fitted.posterior_.sample(20, rng)["transition"] * truth).sum(2)
        risk = -2 * np.log(affinities[:, np.concatenate([path[:-1] for path in X])]).mean()
        assert fitted.transition_matrix_[7, 7] == 1
        assert risk < fitted.certificate_.bound < 25 * risk


@pytest.mark.parametrize(
    "x",
    [
        [112, 118, 132, 129, 141, 155, 168, 178, 186, 199, 214, 228, 242, 255, 270],
        [21, 22, 24, 24, 25, 27, 28, 28, 30, 31, 33, 34],
        [900, 850, 810, 760, 700, 660, 610],
    ],
)
@pytest.mark.filterwarnings("ignore:.*boundary")
def test_a_few_whole_measurements_are_not_labels(x):
    following = TemperedVBMarkov().fit(x).predict(x)[-1]
    assert abs(following - (x[-1] + np.diff(x).mean())) < 1.5 * abs(np.diff(x).mean())


def test_a_stream_that_began_with_labels_refuses_measurements(rng):
    for later in rng.gamma(2, size=(500, 1)), rng.poisson(1000, 500):
        stream = TemperedVBMarkov().partial_fit(np.zeros(30))
        with pytest.raises(ValueError, match="model='autoregressive'"):
            stream.partial_fit(later)
        assert_array_equal(stream.states_, [0])
    codes = np.cumsum((rng.random(3000) > 0.8) * rng.integers(1, 40, 3000)) % 40
    assert len(stream.partial_fit(codes).states_) == 40
