"""Types of sequence, against sums over every cluster and every assignment."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hidden_oracles import log_partition, sticky, walk
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import expm
from scipy.special import expit, gammaln, logit, logsumexp, softmax

from skmarkov import GibbsPosteriorSFT, TemperedVBMarkov

CHAINS = np.array([[[0.9, 0.1], [0.2, 0.8]], [[0.4, 0.6], [0.5, 0.5]]])
RATES = np.array([[[-0.1, 0.1], [0.2, -0.2]], [[-1.0, 1.0], [0.7, -0.7]]])
STARTS = np.array([[0.3, 0.7], [0.6, 0.4]])
SHARES = np.array([0.7, 0.3])
EFFECT = np.array([[[0], [0.8]], [[-0.5], [0]]])
KNOWN = {"initial": STARTS, "cluster_share": SHARES}
LEVELS = {"location": [0, 3], "scale": 1}
KINDS = {
    "steps": ({}, {"transition": CHAINS}),
    "covariates": ({"covariates": ["z"]}, {"transition": CHAINS, "transition_effect": EFFECT}),
    "time": ({"time_column": "t"}, {"intensity": RATES}),
}


def matrix(kind, cluster, z, span):
    if kind == "time":
        return expm(RATES[cluster] * span)
    leave = expit(logit(CHAINS[cluster, [0, 1], [1, 0]]) + (kind == "covariates") * z * np.array([0.8, -0.5]))
    return np.array([[1 - leave[0], leave[0]], [leave[1], 1 - leave[1]]])


def cohort(kind, n_sequences, length, is_hidden):
    """Return a long frame, the clusters, and each sequence's matrices (clusters, moves, 2, 2)."""
    rng = np.random.default_rng(0)
    clusters = (np.arange(n_sequences) % 10 >= 7).astype(int)
    z = rng.choice([-1.0, 0, 1], (n_sequences, length))
    z -= z.mean()
    spans = rng.choice([0.25, 0.5, 1.5], z.shape)
    table = {key: [matrix(kind, c, *key) for c in (0, 1)] for key in set(zip(z.flat, spans.flat, strict=True))}
    matrices = np.array([table[key] for key in zip(z.flat, spans.flat, strict=True)]).reshape(*z.shape, 2, 2, 2)
    states = np.empty(z.shape, int)
    law = STARTS[clusters]
    for t in range(length):
        states[:, t] = rng.random(n_sequences) < law[:, 1]
        law = matrices[np.arange(n_sequences), t, clusters, states[:, t]]
    frame = pd.DataFrame({"id": np.arange(n_sequences).repeat(length)})
    frame["y"] = rng.normal(3.0 * states.ravel()) if is_hidden else np.array(["a", "b"])[states.ravel()]
    if kind == "covariates":
        frame["z"] = z.ravel()
    if kind == "time":
        frame["t"] = (spans.cumsum(1) - spans).ravel()
    return frame, clusters, matrices.swapaxes(1, 2)[:, :, :-1]


@pytest.mark.parametrize("is_hidden", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_the_likelihood_sums_over_clusters_and_paths(kind, is_hidden):
    frame, _, matrices = cohort(kind, 10, 5, is_hidden)
    frame.loc[[7, 22], "y"] = None
    settings, fixed = KINDS[kind]
    fixed = fixed | KNOWN | (LEVELS if is_hidden else {})
    loss = "gaussian" if is_hidden else "direct"
    model = GibbsPosteriorSFT(loss, n_clusters=2, sequence_column="id", fixed=fixed, **settings).fit(frame)
    y = frame["y"].to_numpy().reshape(10, 5, 1)
    fits = np.where(pd.isna(y), 1, stats.norm([0, 3]).pdf(y) if is_hidden else y == np.array(["a", "b"]))
    joint = np.zeros((10, 2))
    for path in map(np.array, product([0, 1], repeat=5)):
        chance = STARTS[:, path[0]] * matrices[:, :, range(4), path[:-1], path[1:]].prod(2)
        joint += SHARES * chance * fits[:, range(5), path].prod(1)[:, None]
    assert_allclose(model.log_partition_, np.log(joint.sum(1)).sum())
    assert_allclose(model.cluster_proba(frame), joint / joint.sum(1, keepdims=True))


def test_a_longer_memory_has_clusters_too():
    rng = np.random.default_rng(0)
    transition, initial = rng.dirichlet([1, 1], (2, 4)), rng.dirichlet(np.ones(4), 2)
    sequences = list(rng.integers(2, size=(6, 7)))
    fixed = {"transition": transition, "initial": initial, "cluster_share": SHARES}
    model = GibbsPosteriorSFT("direct", order=2, n_clusters=2, fixed=fixed).fit([each[:, None] for each in sequences])
    lifted = np.zeros((2, 4, 4))
    for context, symbol in product(range(4), range(2)):
        lifted[:, context, 2 * (context % 2) + symbol] = transition[:, context, symbol]
    walls = [np.where(np.arange(4) % 2 == each[:, None], 0, np.inf) for each in sequences]
    expected = sum(logsumexp(log_partition(lifted, initial, wall), b=SHARES) for wall in walls)
    assert_allclose(model.log_partition_, expected)


@pytest.mark.parametrize(("size", "n_clusters"), [(2, 2), (6, 2), (2, 3)])
def test_the_posterior_sums_over_every_assignment(size, n_clusters):
    rng = np.random.default_rng(1)
    sequences = [walk(sticky(size, 0.3 if i % 3 == 2 else 0.85), 40, rng) for i in range(8)]
    flat = {"transition": 1, "initial": 1}
    model = GibbsPosteriorSFT("direct", n_components=size, n_clusters=n_clusters, prior=flat, random_state=0)
    model.fit([each[:, None] for each in sequences])
    counts = [np.r_[np.bincount(size * s[:-1] + s[1:], minlength=size**2), np.eye(size)[s[0]]] for s in sequences]
    members = np.eye(n_clusters)[list(product(range(n_clusters), repeat=8))].mT
    rows = 1 + (members @ counts).reshape(-1, n_clusters, size + 1, size)  # Dirichlet posteriors: moves, then the start
    sizes = 1 + members.sum(2)

    def log_evidence(laws):
        return gammaln(laws).sum(-1) - gammaln(laws.sum(-1)) + gammaln(laws.shape[-1])

    log_joint = log_evidence(rows).sum((1, 2)) + log_evidence(sizes)
    stay = np.average(rows[:, :, 0, 0] / rows[:, :, 0].sum(2), axis=1, weights=sizes)  # whatever the labels
    assert model.converged_
    assert_allclose(model.log_partition_, logsumexp(log_joint), atol=0.15)
    averaged = model.posterior_.apply(lambda p: (p["cluster_share"] * p["transition"][:, :, 0, 0]).sum(1))
    assert_allclose(averaged.mean(), softmax(log_joint) @ stay, atol=0.1 * averaged.std())


@pytest.mark.parametrize("estimator", ["observed", "hidden"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_split_is_found_and_the_largest_comes_first(kind, estimator):
    frame, clusters, _ = cohort(kind, 60, 40, estimator == "hidden")
    settings, truth = KINDS[kind]
    make = GibbsPosteriorSFT if estimator == "hidden" else TemperedVBMarkov
    model = make(n_clusters=2, sequence_column="id", random_state=0, **settings).fit(frame)
    assert np.mean(model.cluster_proba(frame).argmax(1) == clusters) > 0.9
    for name, values in (truth | {"cluster_share": SHARES}).items():
        assert np.all(abs(model.posterior_[name].mean() - values) <= 3.5 * model.posterior_[name].std())


def test_five_clusters_are_found():
    rng = np.random.default_rng(0)
    chains = [0.6 * np.roll(np.eye(4), turn, axis=1) + 0.1 for turn in range(4)] + [sticky(4, 0.97)]
    clusters = np.repeat(range(5), [40, 30, 20, 12, 6])
    sequences = [walk(chains[cluster], 80, rng)[:, None] for cluster in clusters]
    model = TemperedVBMarkov(model="categorical", n_clusters=5, random_state=0).fit(sequences)
    assert np.mean(model.cluster_proba(sequences).argmax(1) == clusters) > 0.97


def test_a_cluster_that_is_singled_out_keeps_its_place():
    frame = cohort("steps", 40, 40, False)[0]
    fixed = {"transition": [CHAINS[1], np.full((2, 2), np.nan)]}
    model = GibbsPosteriorSFT("direct", n_clusters=2, sequence_column="id", fixed=fixed, random_state=0).fit(frame)
    assert_allclose(model.posterior_["cluster_share"].mean(), SHARES[::-1], atol=0.05)


def test_the_largest_cluster_comes_first_where_the_spans_are_very_uneven():
    rng = np.random.default_rng(0)
    rates = np.array([[-0.2, 0.15, 0.05], [0.1, -0.3, 0.2], [0.05, 0.1, -0.15]])
    spans = [0.05, 0.1, 0.5, 2, 5]
    matrices = np.array([[expm(pace * rates * span) for span in spans] for pace in (1, 5)])
    rows = []
    for subject in range(200):
        state, time = 0, 0.0
        for _ in range(20):
            rows.append((subject, time, "abc"[state]))
            which = rng.integers(5)
            time += spans[which]
            state = rng.choice(3, p=matrices[int(subject % 3 == 0), which, state])
    model = TemperedVBMarkov(n_clusters=2, sequence_column="id", time_column="t")
    model.fit(pd.DataFrame(rows, columns=["id", "t", "state"]))
    assert_allclose(model.posterior_["cluster_share"].mean(), [2 / 3, 1 / 3], atol=0.06)
    intensity = model.posterior_["intensity"]
    assert np.all(abs(intensity.mean() - [rates, 5 * rates]) < 3 * intensity.std())


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("n_copies", [1, 6])
def test_sequences_that_are_all_alike_share_one_cluster(n_copies):
    sequences = [np.array(list("aabbaabbba" * 4))] * n_copies
    model = GibbsPosteriorSFT("direct", forbidden=[("a", "b", "a")], n_clusters=2, min_ess=200, random_state=0)
    assert np.all(model.fit(sequences).cluster_proba(sequences)[:, 0] > 0.9)
