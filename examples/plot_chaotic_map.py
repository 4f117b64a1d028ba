"""
Which chaotic map made this noisy orbit?
========================================

The tent map with its peak at :math:`a` is chaotic, so no fit of a whole orbit from its first point can work. Regressing
each noisy point on the one before is biased. But the two sides of the peak are a Markov partition: a point is
determined by the sides that its orbit visits, and the map becomes a shift on two symbols.
"""

import matplotlib.pyplot as plt
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import stats

from skmarkov import GibbsPosteriorSFT
from skmarkov.losses import Gaussian, Observed
from skmarkov.plot import PosteriorDisplay

PEAK, NOISE, WINDOW = 0.35, 0.1, 7


def tent(x, peak):
    return np.minimum(x / peak, (1 - x) / (1 - peak))


orbit = [0.2]
for _ in range(599):
    orbit.append(tent(orbit[-1], PEAK))
X = np.random.default_rng(0).normal(orbit, NOISE)[:, None]

# %%
# The observation function runs the map backwards along a word, from its last symbol to its first. That contracts, and
# ends at the middle of the short interval of points whose orbits begin with the word.


def point(params, words):
    peak, x = params["peak"][:, None], 0.5
    for is_right in words.T[::-1]:
        x = np.where(is_right, 1 - (1 - peak) * x, peak * x)
    return x


loss = Observed(point, {"peak": stats.uniform(0.1, 0.8)}, window=WINDOW, loss=Gaussian(tied=True))
model = GibbsPosteriorSFT(loss, random_state=0).fit(X)
print(model.posterior_)

# %%
# Under the map's invariant measure the next side is the left with probability :math:`a`, whichever the last was. The
# model was not told that, and its ``transition`` agrees. The most probable path of symbols also cleans the orbit: the
# word that ends at a row gives that row's point.

words = sliding_window_view(model.predict(X), WINDOW)
cleaned = point({"peak": np.array([model.posterior_["peak"].mean()])}, words)[0]
errors = [np.std(series - orbit[WINDOW - 1 :]) for series in (X[WINDOW - 1 :, 0], cleaned)]
print("Error of a point: {:.3f} as observed, {:.3f} cleaned".format(*errors))

peaks = np.linspace(0.1, 0.9, 801)
regression = peaks[np.square(X[1:] - tent(X[:-1], peaks)).sum(0).argmin()]

fig, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
left.plot(X[:-1], X[1:], ".", color="0.7", label="observed")
left.plot(cleaned[:-1], cleaned[1:], ".", label="cleaned")
left.set(xlabel="$x_t$", ylabel="$x_{t+1}$")
left.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, borderaxespad=0)
PosteriorDisplay.from_estimator(model, "peak", ax=right)
right.axvline(PEAK, color="C2", label="truth")
right.axvline(regression, color="C3", linestyle="--", label="regression")
right.autoscale(axis="x")
right.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, borderaxespad=0, columnspacing=1)
plt.show()
