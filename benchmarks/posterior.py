"""The hidden posterior on fixed truths. Give the names of the tables to print: all by default.

coverage  how often 95% intervals for staying cover, from 2 to 20 states
accuracy  a default fit against a run ten times as long, from another seed
sizes     how often n_components="auto" finds the truth
seeds     the slowest seed's time over the fastest's, and the spread of log Z
spare     1 to 8 states on two-state data, against hmmlearn's ten starts for each
labels    the time of fits with many labels
against_nuts
          effective draws a second for the worst parameter, against NUTS
"""

import logging
import sys
import time

import numpy as np
from common import hidden_states, locations, regimes, sticky, timed

from skmarkov import GibbsPosteriorSFT


def spaced(n_steps, n_states, gap, seed):
    """Unit noise around locations `gap` apart, which stay with probability 0.9."""
    rng = np.random.default_rng(seed)
    states = hidden_states(n_steps, n_states, rng) if n_states > 1 else np.zeros(n_steps)
    return rng.normal(gap * states)[:, None]


def zipf(n_steps, n_labels, n_states, seed):
    """Labels from a Zipf law of each state's own, and the states."""
    rng = np.random.default_rng(seed)
    states = hidden_states(n_steps, n_states, rng)
    law = 1 / np.arange(1, n_labels // n_states + 1)
    return states * len(law) + rng.choice(len(law), n_steps, p=law / law.sum()), states


def fit(X, symbols=None, **settings):
    """Return the fit, and the processor's seconds for it."""
    began = time.process_time()
    model = GibbsPosteriorSFT(**{"random_state": 0} | settings).fit(X, symbols=symbols)
    return model, time.process_time() - began


def coverage():
    for n_states, n_runs in (2, 50), (5, 20), (10, 10), (20, 5):
        hits, flags = [], []
        for seed in range(n_runs):
            model, _ = fit(spaced(2000, n_states, 3.0, seed), n_components=n_states, min_ess=300)
            low, high = (np.diag(end) for end in model.posterior_["transition"].interval(0.95))
            hits += list((low < 0.9) & (high > 0.9))
            flags.append(model.converged_)
        print(f"{n_states} states: {np.mean(hits):.0%} of {len(hits)} cover; {sum(flags)} of {n_runs} converged")


def accuracy():
    cases = {
        "10 states": (regimes(2000, 10), {"n_components": 10}),
        "20 states": (spaced(3000, 20, 4.0, 0), {"n_components": 20}),
        "200 labels": (zipf(2000, 200, 2, 0)[0], {"loss": "categorical"}),
    }
    for name, (X, settings) in cases.items():
        model, long = (fit(X, min_ess=size, random_state=size, **settings)[0] for size in (1000, 10_000))
        pairs = [(model.posterior_[key], long.posterior_[key]) for key in long.posterior_]
        offsets = np.concatenate([np.ravel(abs(own.mean() - best.mean()) / best.std()) for own, best in pairs])
        widths = np.concatenate([np.ravel(abs(own.std() / best.std() - 1)) for own, best in pairs])
        print(
            f"{name}: means within 0.15 sd {np.mean(offsets < 0.15):.1%} (worst {offsets.max():.2f}), widths within "
            f"10% {np.mean(widths < 0.1):.1%} (worst {widths.max():.0%}); log Z {model.log_partition_:.2f} ± "
            f"{model.log_partition_error_:.2f} against {long.log_partition_:.2f} ± {long.log_partition_error_:.2f}"
        )


def sizes():
    for n_states in range(1, 11):
        runs = (spaced(200 * n_states, n_states, 5.0, 10 * n_states + seed) for seed in range(2))
        print(n_states, "states:", [fit(X, n_components="auto", min_ess=200)[0].n_components_ for X in runs])


def seeds():
    for n_states, n_fitted in (2, 4), (6, 6):
        X = regimes(2000, n_states)
        models, times = zip(*(fit(X, n_components=n_fitted, random_state=seed) for seed in range(7)), strict=True)
        print(
            f"{n_fitted} states for {n_states}: slowest over fastest {max(times[1:]) / min(times[1:]):.1f}, log Z "
            f"spans {np.ptp([each.log_partition_ for each in models]):.2f}, with errors of "
            f"{np.mean([each.log_partition_error_ for each in models]):.2f}; "
            f"{sum(each.converged_ for each in models)} of {len(models)} converged"
        )


def spare(with_peer=True):
    from hmmlearn.hmm import GaussianHMM

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    X, ours, theirs = spaced(20_000, 2, 3.0, 0), 0.0, 0.0
    for size in range(1, 9):
        fit(X[:200], n_components=size, min_ess=10)  # compiles
        model, seconds = fit(X, n_components=size)
        print(f"{size} states: {seconds:.2f} s, log Z {model.log_partition_:.1f}, converged {model.converged_}")
        ours += seconds
        if with_peer:  # one start stands for ten
            theirs += 10 * timed(lambda size=size: GaussianHMM(size, n_iter=100, random_state=0).fit(X), 1e-9)[0]
    print(f"in all {ours:.1f} s; hmmlearn {theirs:.1f} s")


def labels():
    for n_steps, n_labels, n_states, is_known in (5000, 1000, 2, False), (5000, 1200, 12, True):
        X, states = zipf(n_steps, n_labels, n_states, 0)
        for _ in range(2):
            model, seconds = fit(X, states if is_known else None, loss="categorical")
        print(f"{len(set(X))} labels, {n_states} states: {seconds:.2f} s, converged {model.converged_}")


def against_nuts():
    from nuts import compile_sampler

    for size, n_steps in (10, 2000), (20, 4000):
        X = regimes(n_steps, size)
        seconds, model = timed(lambda size=size, X=X: fit(X, n_components=size)[0], 1e-9)
        start = {"location": locations(size), "scale": np.ones(size), "transition": sticky(size)}
        sample, summarise = compile_sampler(X, start)
        peer_seconds, trace = timed(sample, 1e-9)
        ours, theirs = model.posterior_.ess / seconds, summarise(trace)[1] / peer_seconds
        print(f"{size} states: {ours:.0f} a second, NUTS {theirs:.1f}: {ours / theirs:.0f} times")


if __name__ == "__main__":
    tables = {table.__name__: table for table in (coverage, accuracy, sizes, seeds, spare, labels, against_nuts)}
    for name in sys.argv[1:] or tables:
        print(f"# {name}", flush=True)
        tables[name]()
