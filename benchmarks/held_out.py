"""Held-out log-likelihood, in nats a step, against hmmlearn's best of 10 starts; and how often one start suffices."""

import logging

import numpy as np
from common import hidden_states
from hmmlearn.hmm import CategoricalHMM, GaussianHMM, PoissonHMM

from skmarkov import GibbsPosteriorSFT, datasets, losses

logging.getLogger("hmmlearn").setLevel(logging.ERROR)

growth = 100 * np.diff(np.log(datasets.load_us_macro().data[:, :3]), axis=0)
genome = np.unique(datasets.load_lambda_phage().data, return_inverse=True)[1].reshape(-1, 1)
CASES = {
    "earthquakes": (datasets.load_earthquakes().data, "poisson", PoissonHMM, {}),
    "federal funds": (datasets.load_fedfunds().data, "gaussian", GaussianHMM, {}),
    "GNP growth": (datasets.load_hamilton_gnp().data, "gaussian", GaussianHMM, {}),
    "Nile": (1.0 * datasets.load_nile().data, "gaussian", GaussianHMM, {}),
    "sunspots": (datasets.load_sunspots().data, "gaussian", GaussianHMM, {}),
    "US growth, 3 series": (growth, losses.Gaussian("full"), GaussianHMM, {"covariance_type": "full"}),
    "lambda genome": (genome, "categorical", CategoricalHMM, {"implementation": "scaling"}),
}

print(f"{'fit to the first 70%':22}{'states':>7}{'skmarkov':>10}{'hmmlearn':>10}")
for name, (x, loss, peer_class, options) in CASES.items():
    train = x[: int(0.7 * len(x))]
    for size in 2, 3:
        ours = GibbsPosteriorSFT(loss, n_components=size, random_state=0).fit(train).score_steps(x)[len(train) :].mean()
        peers = [peer_class(size, n_iter=500, random_state=seed, **options).fit(train) for seed in range(10)]
        best = max(peers, key=lambda peer: np.nan_to_num(peer.monitor_.history[-1], nan=-np.inf))
        theirs = (best.score(x) - best.score(train)) / (len(x) - len(train))
        print(f"{name:22}{size:7}{ours:10.3f}{theirs:10.3f}", flush=True)

rng, truth = np.random.default_rng(0), np.array([-6.0, -3.0, 0.0, 3.0, 9.0])
x = rng.normal(truth[hidden_states(2000, 5, rng)])[:, None]
found = {
    "skmarkov": [
        GibbsPosteriorSFT(n_components=5, random_state=seed).fit(x).posterior_["location"].mean() for seed in range(20)
    ],
    "hmmlearn": [GaussianHMM(5, n_iter=500, random_state=seed).fit(x).means_ for seed in range(20)],
}
for name, means in found.items():
    print(
        f"{name} finds all five states from {np.sum(abs(np.sort(np.squeeze(means)) - truth).max(1) < 0.5)} of 20 seeds"
    )
