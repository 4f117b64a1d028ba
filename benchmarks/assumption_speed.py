"""Time large fits, with the test of their assumption, on data that refute the model and on data that do not."""

from functools import partial

import numpy as np
from common import duration, hidden_states, timed
from deeptime.markov import TransitionCountEstimator
from scipy.signal import lfilter
from statsmodels.tsa.ar_model import AutoReg

from skmarkov import TemperedVBMarkov


def report(job, x, peer):
    ours, fitted = timed(partial(TemperedVBMarkov().fit, x))
    theirs, _ = timed(peer)
    outcome = "refuted" if fitted.certificate_.refuted else "standing"
    print(f"{job:24}{outcome:10}{duration(ours):>9}   peer {duration(theirs)} ({theirs / ours:.3g}×)", flush=True)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    labels = hidden_states(10**7, 20, rng)
    for y in labels, np.where(np.arange(len(labels)) % 7, labels, 0):
        report("20 labels, 10⁷ steps", y, partial(TransitionCountEstimator(1, "sliding").fit_fetch, y))
    for noise in rng.normal(size=10**6), rng.standard_t(5, 10**6):
        x = lfilter([1], [1, -0.4], noise)
        report("AR(1), 10⁶ steps", x[:, None], lambda x=x: AutoReg(x, 1).fit())
