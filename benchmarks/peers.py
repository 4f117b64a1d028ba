"""Time skmarkov beside its peers, through the public API with default settings, after checking that they agree.

Compilation is left out on both sides. Give names of jobs to run only those, and --one-core (on Linux) to use one core.
"""

import os
import sys

if "--one-core" in sys.argv:  # before the libraries count the cores
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import logging
from functools import partial

import jax
import numpy as np
import nuts
import pandas as pd
from common import duration, hidden_states, locations, regimes, sticky, timed
from deeptime.markov import TransitionCountEstimator
from dynamax.hidden_markov_model import inference as dynamax
from hmmlearn.hmm import GaussianHMM
from hmmlearn.vhmm import VariationalGaussianHMM
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from sklearn.cluster import KMeans
from statsmodels.tsa.ar_model import AutoReg

from skmarkov import GibbsPosteriorSFT, TemperedVBMarkov, losses

Hidden = partial(GibbsPosteriorSFT, random_state=0, n_jobs=-1)
logging.getLogger("hmmlearn").setLevel(logging.ERROR)


def report(job, ours, **peers):
    ratios = "; ".join(f"{name} {duration(seconds)} ({seconds / ours:.3g}×)" for name, seconds in peers.items())
    print(f"{job:58}{duration(ours):>9}   {ratios}", flush=True)


def posterior():
    """Seconds for each effective draw, certificate and search included."""
    for n_steps in 1000, 10_000:
        x, start = regimes(n_steps), {"location": locations(3), "scale": np.ones(3), "transition": sticky(3)}
        ours, model = timed(lambda x=x: Hidden(n_components=3).fit(x))
        sample, summarise = nuts.compile_sampler(x, start)
        theirs, trace = timed(sample)
        draws, ess = summarise(trace)
        located = model.posterior_.apply(lambda p: np.sort(p["location"][..., 0]))
        assert np.all(abs(located.mean() - draws["location"].mean(0)) < 0.4 * draws["location"].std(0))
        report(f"an effective draw, 3 states, {n_steps:,} steps", ours / model.posterior_.ess, NUTS=theirs / ess)


def expectation_maximisation(x, lengths, n_states, implementation):
    model = GaussianHMM(n_states, n_iter=200, init_params="mc", implementation=implementation, random_state=0)
    model.startprob_, model.transmat_ = np.full(n_states, 1 / n_states), np.full((n_states, n_states), 1 / n_states)
    return model.fit(x, lengths)


def fit():
    """A whole posterior against a point estimate from k-means and uniform transitions."""
    for n_states, n_steps, n_sequences in (2, 100, 1), (2, 10**5, 1), (3, 10**5, 1), (10, 10**5, 1), (3, 10**5, 10**4):
        x, lengths = regimes(n_steps, n_states), [n_steps // n_sequences] * n_sequences
        frame = pd.DataFrame({"id": np.repeat(np.arange(n_sequences), lengths), "x": x[:, 0]})
        data, column = (x, None) if n_sequences == 1 else (frame, "id")
        ours, model = timed(partial(Hidden(n_components=n_states, sequence_column=column).fit, data))
        peers = {}
        for name in ["log", "scaling"] if n_states < 10 and n_sequences == 1 else ["scaling"]:
            peers[f"hmmlearn {name}"], peer = timed(partial(expectation_maximisation, x, lengths, n_states, name))
            assert model.score(data) > peer.score(x, lengths) / n_steps - 2 * n_states**2 / n_steps
        report(f"fit, {n_states} states, {n_steps:,} steps in {n_sequences:,}", ours, **peers)


def known_models(n_states, x):
    """Return the same Gaussian model in skmarkov and in hmmlearn."""
    ours = Hidden(
        n_components=n_states, fixed={"location": locations(n_states), "scale": 1, "transition": sticky(n_states)}
    )
    theirs = GaussianHMM(n_states, implementation="scaling")
    theirs.startprob_, theirs.transmat_ = np.full(n_states, 1 / n_states), sticky(n_states)
    theirs.means_, theirs.covars_ = locations(n_states)[:, None], np.ones((n_states, 1))
    return ours.fit(x[:100]), theirs


def in_dynamax(answer):
    def call(x, location, transition):
        return answer(
            np.full(len(location), 1 / len(location)), transition, -0.5 * ((x - location) ** 2 + np.log(2 * np.pi))
        )

    return call


DYNAMAX = {
    "score": in_dynamax(lambda *model: dynamax.hmm_filter(*model).marginal_loglik),
    "predict": in_dynamax(dynamax.hmm_posterior_mode),
    "predict_proba": in_dynamax(lambda *model: dynamax.hmm_smoother(*model).smoothed_probs),
}


def many_draws():
    """Seconds for each step and draw of log Z."""
    for n_states in 2, 3, 10, 50:
        x, shifts = regimes(10_000, n_states), np.random.default_rng(0).normal(0, 0.1, (512, n_states))
        draws = {"location": locations(n_states) + shifts, "transition": np.tile(sticky(n_states), (512, 1, 1))}
        (model, peer), batched = known_models(n_states, x), jax.jit(jax.vmap(DYNAMAX["score"], (None, 0, 0)))
        ours, rates = timed(partial(model.rate_function, draws, x))
        theirs, totals = timed(lambda: np.asarray(batched(x, *draws.values())))  # noqa: B023
        assert_allclose(-len(x) * rates, totals)
        per_draw = {"dynamax": theirs / 512 / len(x), "hmmlearn": timed(partial(peer.score, x))[0] / len(x)}
        report(f"rate_function, a step and draw, {n_states} states", ours / 512 / len(x), **per_draw)


def known():
    """Seconds for each step, at known parameters."""
    sizes = (3, 100, 1), (2, 10**6, 1), (3, 10**6, 1), (3, 10**7, 1), (10, 10**5, 1), (50, 10**5, 1), (3, 10**5, 10**4)
    for n_states, n_steps, n_sequences in sizes:
        x, lengths = regimes(n_steps, n_states), [n_steps // n_sequences] * n_sequences
        (model, peer), stacked = known_models(n_states, x), x.reshape(n_sequences, -1, 1)
        data = x if n_sequences == 1 else stacked
        for method, function in DYNAMAX.items():
            compiled = jax.jit(function if n_sequences == 1 else jax.vmap(function, (0, None, None)))
            arguments = data, locations(n_states), sticky(n_states)
            ours, answer = timed(partial(getattr(model, method), data))
            first, expected = timed(partial(getattr(peer, method), x, lengths))
            second, other = timed(lambda: np.asarray(compiled(*arguments)))  # noqa: B023
            answer, other = (answer * n_steps, other.sum()) if method == "score" else (answer, other)
            for result in answer, other:
                assert_allclose(np.reshape(result, np.shape(expected)), expected, atol=1e-6)
            job = f"{method}, a step, {n_states} states, {n_steps:,} steps in {n_sequences:,}"
            report(job, ours / n_steps, hmmlearn=first / n_steps, dynamax=second / n_steps)


def variational_peer(x, start):
    """hmmlearn's variational fit from a good start: k-means from the true centres, whose cost is not counted."""
    counts, size = np.bincount(start.labels_), x.shape[1]
    model = VariationalGaussianHMM(
        len(counts), "full", init_params="", implementation="scaling", tol=0.01, random_state=0
    )
    model.startprob_prior_, model.startprob_posterior_ = np.ones((2, len(counts)))
    model.transmat_prior_, model.transmat_posterior_ = np.ones((2, len(counts), len(counts)))
    model.means_prior_, model.means_posterior_ = np.tile(x.mean(0), (len(counts), 1)), start.cluster_centers_
    model.beta_prior_, model.beta_posterior_ = np.full(len(counts), 0.01), counts + 0.01
    model.dof_prior_, model.dof_posterior_ = np.full(len(counts), size), counts + size
    model.scale_prior_ = np.tile(np.eye(size), (len(counts), 1, 1))
    model.scale_posterior_ = np.array([count * np.cov(x[start.labels_ == k].T) for k, count in enumerate(counts)])
    model.covars_ = model.scale_posterior_ / model.dof_posterior_[:, None, None]
    return model.fit(x)


def large():
    """Ten states, 13 columns and full covariances on 100,000 rows, with the states apart and overlapping."""
    for name, distance in ("apart", 1.0), ("overlapping", 0.4):
        rng = np.random.default_rng(0)
        z, roots = hidden_states(10**5, 10, rng), np.eye(13) + 0.1 * rng.normal(size=(10, 13, 13))
        centres = distance * rng.normal(size=(10, 13))
        x = centres[z] + np.einsum("tij,tj->ti", roots[z], rng.normal(size=(len(z), 13)))
        ours, model = timed(partial(Hidden(losses.Gaussian("full"), n_components=10).fit, x))
        theirs, peer = timed(partial(variational_peer, x, KMeans(10, init=centres).fit(x)))
        assert_allclose(model.posterior_["location"].mean()[:, 0], np.sort(peer.means_[:, 0]), atol=0.01)
        report(f"vb fit, 10 states {name} (peer: {peer.monitor_.iter} iterations)", ours, hmmlearn=theirs)


def observed():
    """Observed chains: a posterior and a certificate, against counts and least squares."""
    rng = np.random.default_rng(0)
    for n_steps in 100, 10**7:
        y = hidden_states(n_steps, 20, rng) if n_steps > 100 else rng.integers(3, size=n_steps)
        ours, model = timed(partial(TemperedVBMarkov().fit, y))
        theirs, counts = timed(lambda: TransitionCountEstimator(1, "sliding").fit_fetch(y).count_matrix)  # noqa: B023
        assert_allclose(model.transition_matrix_, (1 + counts / 2) / (1 + counts / 2).sum(1, keepdims=True), atol=1e-3)
        report(f"categorical fit, {len(counts)} states, {n_steps:,} steps", ours, deeptime=theirs)
    for order, n_steps in (1, 100), (1, 10**6), (3, 10**6), (5, 10**6):
        x = lfilter([1], np.r_[1, -(0.4 ** np.arange(1, order + 1))], rng.normal(size=n_steps))
        ours, model = timed(partial(TemperedVBMarkov(order=order).fit, x[:, None]))
        theirs, peer = timed(lambda: AutoReg(x, order).fit())  # noqa: B023
        assert_allclose(model.posterior_["coef"].mean().ravel(), peer.params[1:], atol=0.3 / np.sqrt(n_steps))
        report(f"AR({order}) fit, {n_steps:,} steps", ours, statsmodels=theirs)


if __name__ == "__main__":
    for job in posterior, fit, many_draws, known, large, observed:
        if job.__name__ in sys.argv or not set(sys.argv[1:]) - {"--one-core"}:
            job()
