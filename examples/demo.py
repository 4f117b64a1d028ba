"""Both estimators on real data: `make demo`."""

import numpy as np
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

from skmarkov import GibbsPosteriorSFT, TemperedVBMarkov, chains
from skmarkov.datasets import load_earthquakes, load_hamilton_gnp, load_lambda_phage, load_us_macro


def show(title, *parts):
    print(f"\n{title}\n{'=' * len(title)}")
    print(*parts, sep="\n\n")


genome = load_lambda_phage().data
chain = TemperedVBMarkov().fit(genome)
show(
    "Which base follows which in the lambda phage genome?",
    f"A first-order chain on {len(genome):,} bases. The genome is no such chain, and the certificate finds that out.",
    chain.posterior_,
    chain.certificate_,
)

gnp = load_hamilton_gnp().data
growth = TemperedVBMarkov().fit(gnp)
show(
    "Does growth carry over from one quarter to the next?",
    f"An autoregression on {len(gnp)} quarters of US GNP. These data leave its certificate standing.",
    growth.posterior_,
    growth.certificate_,
)

rates = 100 * np.diff(np.log(load_us_macro().data[:, :3]), axis=0)
alphas = [0.1, 0.25, 0.5, 1.0]
search = GridSearchCV(TemperedVBMarkov(order=8), {"alpha": alphas}, cv=TimeSeriesSplit()).fit(rates)
scores = zip(alphas, search.cv_results_["mean_test_score"], strict=True)
show(
    "When does alpha matter?",
    f"When parameters are many for the data. Here eight lags of output, consumption and investment\n"
    f"have {search.best_estimator_.model_.space_.size} of them, for {len(rates)} quarters.",
    "\n".join(f"alpha = {alpha:<5g} held-out score {score:.2f} nats a quarter" for alpha, score in scores),
    f"Cross-validation chooses alpha = {search.best_params_['alpha']:g}. Ordinary Bayes is alpha = 1.",
)

quakes = load_earthquakes()
regimes = GibbsPosteriorSFT("poisson", n_components=3, random_state=0).fit(quakes.data)
stay = regimes.posterior_.apply(lambda draws: chains.stay_duration(draws["transition"])[:, 2])
low, high = regimes.forecast(quakes.data).interval(0.9)
show(
    "Do major earthquakes come in regimes?",
    f"Three hidden Poisson rates for the yearly counts of {quakes.time[0]} to {quakes.time[-1]}.",
    regimes.posterior_,
    "The busiest regime lasts {:.1f} years on average (95% interval {:.1f} to {:.1f}).".format(
        stay.mean(), *stay.interval()
    ),
    f"With probability 90%, the next year has {low.item()} to {high.item()} major earthquakes.",
    regimes.certificate_,
)
