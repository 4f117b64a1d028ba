"""
Where does a genome change its composition?
===========================================

Along the 48,502 bases of phage lambda, some stretches are rich in G and C and others in A and T. A hidden chain over
the raw letters finds their ends, with no window to choose.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import uniform_filter1d

from skmarkov import GibbsPosteriorSFT
from skmarkov.datasets import load_lambda_phage
from skmarkov.plot import StateDisplay, TransitionDisplay

genome = load_lambda_phage()

# %%
# The data are labels, so the default loss is categorical: each symbol has its own frequencies of the four bases.

model = GibbsPosteriorSFT(random_state=0).fit(genome.data)
path = model.predict(genome.data)
print("Segments begin at", genome.time[np.flatnonzero(np.diff(path, prepend=-1))])

# %%
# The letters themselves would make a poor picture, so we give the display a running share of G and C, which the model
# never saw.

share = uniform_filter1d(np.isin(genome.data[:, 0], ["G", "C"]).astype(float), 500)
fig, (left, right) = plt.subplots(1, 2, figsize=(11.5, 3.8), width_ratios=[1.7, 1], layout="constrained")
StateDisplay(
    time=genome.time,
    values=share,
    proba=model.predict_proba(genome.data),
    symbols=model.shift_.symbols,
    xlabel="position",
    ylabel="share of G and C in 500 bases",
).plot(left)
left.set_title("Two kinds of segment", loc="left")
TransitionDisplay.from_estimator(model, "emission", ax=right)
right.set_title("Their composition, with 95% intervals", loc="left")
plt.show()
