"""
Where does the posterior go when the model is wrong?
====================================================

The hidden spins below remember two steps, and we fit an Ising model, which remembers one. No coupling is true. Still,
the Gibbs posterior concentrates on the minimiser of the rate function :math:`V`, and the mass that is left elsewhere
falls exponentially, at a rate that :math:`V` gives.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

from skmarkov import GibbsPosteriorSFT
from skmarkov.plot import RateFunctionDisplay
from skmarkov.thermo import Ising, LongRange, Shift

rng = np.random.default_rng(0)
truth = LongRange(depth=3).measure(Shift([-1, 1]), coupling=0.3, decay=0.5, field=0.0)
X, other = (truth.sample(n, random_state=rng)[:, None] + rng.normal(0, 0.7, (n, 1)) for n in (20_000, 200_000))

# %%
# A prior on finitely many values is enumerated, so even a mass of :math:`10^{-40}` is exact. We estimate :math:`V` on
# a longer, independent series, to see whether it predicts what the posterior does.

couplings = np.linspace(0, 1, 201)
model = GibbsPosteriorSFT(
    "squared",
    potential=Ising(),
    prior={"coupling": stats.rv_discrete(values=(couplings, np.full(201, 1 / 201)))},
    fixed={"field": 0, "location": [-1, 1]},
)
rate = model.fit(X).rate_function({"coupling": couplings}, other)
best = couplings[rate.argmin()]
gap = rate[abs(couplings - best) > 0.15].min() - rate.min()

fig, (left, middle, right) = plt.subplots(1, 3, figsize=(11.5, 3.6), layout="constrained")
RateFunctionDisplay(name="coupling", values=couplings, rate=rate).plot(left)
left.set_title(f"$V$ is least at {best:.2f}", loc="left")

for n in 200, 2000, 20_000:
    posterior = model.fit(X[:n]).posterior_
    middle.plot(posterior.draws["coupling"], posterior.weights / couplings[1], label=f"{n:,} steps")
middle.set(xlabel="coupling", ylabel="posterior density")
middle.set_title("The posterior gathers there", loc="left")
middle.legend()
for ax in left, middle:
    ax.axvspan(best - 0.15, best + 0.15, color="0.92", zorder=0)

lengths = np.arange(1000, 20_001, 1000)
outside = [model.fit(X[:n]).posterior_.apply(lambda p: abs(p["coupling"] - best) > 0.15).mean() for n in lengths]
right.semilogy(lengths, outside, "o", label="posterior mass")
right.semilogy(lengths, np.exp(-gap * lengths), color="0.3", label="as $V$ predicts")
right.set(xlabel="steps", xticks=[0, 10_000, 20_000])
right.set_title("Mass outside the grey band", loc="left")
right.legend()
plt.show()
