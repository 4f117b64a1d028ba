"""
Does a leading indicator foretell recessions?
=============================================

Filardo (1994) let the chance of entering and of leaving a recession depend on an index of leading indicators. Here
that index is a covariate of the hidden moves, and industrial production follows Hamilton's switching-mean model.
"""

import matplotlib.pyplot as plt

from skmarkov import GibbsPosteriorSFT, losses
from skmarkov.datasets import load_filardo
from skmarkov.plot import CovariateDisplay, StateDisplay

X = load_filardo(as_frame=True).data
model = GibbsPosteriorSFT(losses.SwitchingMean(order=4), covariates="leading", random_state=0).fit(X)
print(model.posterior_)

# %%
# Symbol 0 is recession. A falling index makes one likelier to begin, and a rising index makes it likelier to end.

fig, (left, right) = plt.subplots(1, 2, figsize=(11, 3.8), width_ratios=[1.8, 1], layout="constrained")
StateDisplay.from_estimator(model, X, ax=left)
left.set_title("Growth of industrial production", loc="left")
CovariateDisplay.from_estimator(model, X, ax=right)
plt.show()
