"""
How far does a hidden interaction reach?
========================================

Spins interact at every distance :math:`k`, with strength :math:`J \\rho^{k-1}`, and we see them only through noise. A
Markov chain of order 6 would need 64 parameters for that. A family of potentials needs two.
"""

import matplotlib.pyplot as plt
import numpy as np

from skmarkov import GibbsPosteriorSFT
from skmarkov.losses import Gaussian
from skmarkov.plot import StateDisplay
from skmarkov.thermo import Ising, LongRange, Shift

rng = np.random.default_rng(2)
COUPLING, DECAY = 0.4, 0.45
spins = LongRange(depth=14).measure(Shift([-1, 1]), coupling=COUPLING, decay=DECAY, field=0.0).sample(4000, rng)
X = spins[:, None] + rng.normal(0, 0.6, (len(spins), 1))

# %%
# The fitted family is cut after six neighbours, which makes 64 hidden contexts. The levels and the noise are unknown
# too. The marginal likelihood tells whether nearest neighbours alone would do.

family = LongRange(depth=7, max_decay=0.8)
settings = {"loss": Gaussian(tied=True), "fixed": {"field": 0}, "min_ess": 500, "random_state": 0}
model = GibbsPosteriorSFT(potential=family, **settings).fit(X)
nearest = GibbsPosteriorSFT(potential=Ising(), **settings).fit(X)
print(model.posterior_)
print(f"Log Bayes factor over nearest neighbours: {model.log_partition_ - nearest.log_partition_:.0f}")
print(f"The cut moves the potential by about {model.posterior_.apply(family.truncation_error).mean():.3f}.")

distances = np.arange(1, 7)
strength = model.posterior_.apply(lambda p: p["coupling"][:, None] * p["decay"][:, None] ** (distances - 1))

fig, (left, right) = plt.subplots(1, 2, figsize=(11, 3.8), width_ratios=[1.6, 1], layout="constrained")
StateDisplay.from_estimator(model, X[:150], ax=left)
left.set_title("The first 150 of 4,000 noisy spins", loc="left")
right.fill_between(distances, *strength.interval(0.95), alpha=0.35, linewidth=0, label="95% interval")
right.plot(distances, COUPLING * DECAY ** (distances - 1), "o", color="0.15", label="truth")
right.plot(1, nearest.posterior_["coupling"].mean(), "x", color="C3", label="nearest neighbours only")
right.set(xlabel="distance", ylabel="strength", ylim=(0, None))
right.set_title("The interaction, recovered", loc="left")
right.legend()
plt.show()
