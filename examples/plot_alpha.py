"""
Does the choice of alpha matter?
================================

``alpha`` is the power of the likelihood: at 1 the posterior is Bayes's, and below 1 it keeps more of the prior. We fit
a chain of order 2 to the genome of phage lambda, once to a short stretch and once to all of it, and compare held-out
score and the certificate across ``alpha``. The score barely tells the values apart, while the certificate is least
near the default of 0.5 and several times larger for a small ``alpha``.
"""

import matplotlib.pyplot as plt

from skmarkov import TemperedVBMarkov
from skmarkov.datasets import load_lambda_phage
from skmarkov.plot import TemperatureDisplay

genome = load_lambda_phage().data

# %%
# The certificate's Rényi order is ``risk_order``, not ``alpha``, so the bounds along a curve are of the same risk, and
# all hold at once. Read the scales: on the whole genome, ``alpha`` moves the score only in the fourth decimal. The band
# is one standard error of each score's difference from the best, so it pinches there.

fig, axes = plt.subplots(1, 2, figsize=(12, 4), layout="constrained")
for ax, n in zip(axes, (1000, len(genome)), strict=True):
    TemperatureDisplay.from_estimator(TemperedVBMarkov(order=2), genome[:n], ax=ax)
    ax.set_title(f"{n:,} bases", loc="left")
plt.show()
