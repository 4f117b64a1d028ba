"""Time and memory as the data grow, the gain from more cores, and the first run after an install. Needs Linux."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import duration, hidden_states, regimes

FIT = """
import sys, time, numpy as np, skmarkov
x = np.load(sys.argv[1], mmap_mode="r")
model = skmarkov.{}
model.fit(x[:20_000])
began = time.perf_counter()
model.fit(x)
peak = [line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")][0]
print(time.perf_counter() - began, peak)
"""
FIRST_RUN = """
from skmarkov import GibbsPosteriorSFT, TemperedVBMarkov, datasets
TemperedVBMarkov().fit(datasets.load_lambda_phage().data)
GibbsPosteriorSFT("poisson", n_components=3, random_state=0).fit(datasets.load_earthquakes().data)
"""


def fit_apart(estimator, x, folder):
    """Fit memory-mapped data in a new process; return the seconds and its peak megabytes."""
    np.save(folder / "x.npy", x)
    seconds, kilobytes = subprocess.check_output(
        [sys.executable, "-c", FIT.format(estimator), folder / "x.npy"]
    ).split()
    return float(seconds), int(kilobytes) / 1024


with tempfile.TemporaryDirectory() as name:
    folder, hidden = Path(name), "GibbsPosteriorSFT(n_components={}, random_state=0, n_jobs={})"
    for state in "compiling", "cached":
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", FIRST_RUN], env=os.environ | {"NUMBA_CACHE_DIR": name}, check=True)
        print(f"import and fit both estimators, {state}: {duration(time.perf_counter() - began)}", flush=True)
    for n_steps in 10**5, 10**6, 10**7:
        x, labels = regimes(n_steps), hidden_states(n_steps, 20, np.random.default_rng(0))
        jobs = {
            f"{size} hidden states, n_jobs={n_jobs}": (hidden.format(size, n_jobs), regimes(n_steps, size))
            for size in ([3, 5] if n_steps < 10**7 else [3])
            for n_jobs in (1, -1)
        }
        jobs |= {"categorical": ("TemperedVBMarkov()", labels), "AR(2)": ("TemperedVBMarkov(order=2)", x)}
        for job, (estimator, data) in jobs.items():
            seconds, megabytes = fit_apart(estimator, data, folder)
            print(f"{job:28}{n_steps:>11,} steps {duration(seconds):>9} {megabytes:6.0f} MB", flush=True)
