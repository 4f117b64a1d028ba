"""Both estimators on real data: `make demo`."""

from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

from skmarkov import GibbsPosteriorSFT, TemperedVBMarkov, chains
from skmarkov.datasets import load_earthquakes, load_lambda_phage


def show(title, *parts):
    print(f"\n{title}\n{'=' * len(title)}")
    print(*parts, sep="\n\n")


genome = load_lambda_phage().data
search = GridSearchCV(TemperedVBMarkov(reference=2), {"alpha": [0.01, 0.1, 0.5, 1.0]}, cv=TimeSeriesSplit()).fit(genome)
chain = search.best_estimator_
show(
    "Which base follows which in the lambda phage genome?",
    f"A first-order chain on {len(genome):,} bases. Cross-validation chose alpha = {chain.alpha_:g}.",
    chain.posterior_,
    chain.certificate_,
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
