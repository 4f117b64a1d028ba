"""
Do earthquakes come in busy and quiet periods?
==============================================

The yearly counts of major earthquakes vary far more than Poisson counts with one rate would. Hidden regimes, each with
its own rate, can explain that. How many do the data support, and when did each hold?
"""

import matplotlib.pyplot as plt

from skmarkov import GibbsPosteriorSFT, chains
from skmarkov.datasets import load_earthquakes
from skmarkov.plot import StateDisplay, TransitionDisplay

counts = load_earthquakes(as_frame=True).data

# %%
# ``log_partition_`` is the log marginal likelihood, which already charges each model for its parameters. One rate is
# ruled out. Two, three and four regimes are within a few nats of each other, so a century of data does not settle it.

models = {k: GibbsPosteriorSFT("poisson", n_components=k, random_state=0).fit(counts) for k in (1, 2, 3, 4)}
for k, model in models.items():
    print(f"{k} regimes: {model.log_partition_:.1f}")

# %%
# Take three. Any function of the parameters has a posterior, such as the expected length of a stay.

model = models[3]
rate = model.posterior_["rate"].mean().ravel()
low, high = model.posterior_.apply(lambda p: chains.stay_duration(p["transition"])).interval(0.9)
for k in range(3):
    print(f"regime {k}: {rate[k]:.0f} earthquakes a year, for {low[k]:.0f} to {high[k]:.0f} years at a time")

fig, (left, right) = plt.subplots(1, 2, figsize=(11, 3.8), width_ratios=[2.2, 1], layout="constrained")
StateDisplay.from_estimator(model, counts, ax=left)
left.set_ylabel("earthquakes of magnitude 7 or more")
left.set_title("The 1940s were the busiest years", loc="left")
TransitionDisplay.from_estimator(model, ax=right)
right.set_title("Moves in a year, with 95% intervals", loc="left")
plt.show()
