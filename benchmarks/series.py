"""A whole posterior of an autoregression with covariates or gaps, against the point estimates of statsmodels."""

import numpy as np
from common import duration, timed
from scipy import signal
from statsmodels.tsa.ar_model import AutoReg
from statsmodels.tsa.statespace.sarimax import SARIMAX

from skmarkov import TemperedVBMarkov

ORDER = 3


def series(shocks):
    return signal.lfilter([1], [1, -0.5, 0.3, -0.2], shocks)


def report(name, ours, theirs):
    own, peer = timed(ours)[0], timed(theirs)[0]
    print(f"{name:44} {duration(own):>10} {duration(peer):>12} {peer / own:7.1f}x", flush=True)


def main():
    rng = np.random.default_rng(0)
    print(f"{'':44} {'skmarkov':>10} {'statsmodels':>12}")
    inputs = rng.normal(size=(1_000_000, 4))
    x = series(inputs.sum(1) + rng.normal(size=len(inputs)))
    X = np.c_[inputs, x]
    report(
        "4 covariates, 1,000,000 rows (AutoReg)",
        lambda: TemperedVBMarkov(order=ORDER, covariates=[0, 1, 2, 3]).fit(X),
        lambda: AutoReg(x, ORDER, exog=inputs).fit(),
    )
    gappy = np.where(rng.random(20_000) < 0.2, np.nan, series(rng.normal(size=20_000)))
    report(
        "a fifth missing, 20,000 rows (SARIMAX)",
        lambda: TemperedVBMarkov(order=ORDER).fit(gappy[:, None]),
        lambda: SARIMAX(gappy, order=(ORDER, 0, 0), trend="c").fit(disp=False),
    )


if __name__ == "__main__":
    main()
