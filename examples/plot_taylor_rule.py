"""
What does the federal funds rate answer to?
===========================================

A Taylor rule sets the interest rate from its last value, the output gap and inflation. A switching regression lets
the rule itself change over time.
"""

import matplotlib.pyplot as plt
import numpy as np

from skmarkov import GibbsPosteriorSFT, losses
from skmarkov.datasets import load_taylor_rule
from skmarkov.inspection import maximum_likelihood
from skmarkov.plot import StateDisplay

X = load_taylor_rule(as_frame=True).data
inputs = ["last_rate", "output_gap", "inflation"]
model = GibbsPosteriorSFT(losses.Regression(losses.Gaussian(tied=True), inputs), random_state=0).fit(X)
print(model.posterior_)

# %%
# Stata reports a log-likelihood of -229.25614 for this model. Its estimates are the crosses below.

best = maximum_likelihood(model, X)
print(f"The greatest log-likelihood is {best.log_likelihood:.5f}.")

fig, (left, right) = plt.subplots(1, 2, figsize=(11, 3.8), width_ratios=[2.2, 1], layout="constrained")
StateDisplay.from_estimator(model, X, ax=left)
left.set_title("Two rules take turns", loc="left")

effect = model.posterior_["effect"]
low, high = effect.interval()
for symbol in 0, 1:
    rows = np.arange(len(inputs)) + 0.2 * symbol - 0.1
    right.hlines(rows, low[symbol, 0], high[symbol, 0], color=f"C{symbol}", linewidth=4)
    right.plot(best.params["effect"][symbol, 0], rows, "kx")
right.axvline(0, color="0.7", linewidth=1)
right.set_yticks(range(len(inputs)), inputs)
right.set(xlabel="points of the rate for one point", ylim=(len(inputs) - 0.5, -0.5))
right.set_title("Effects, with 95% intervals", loc="left")
plt.show()
