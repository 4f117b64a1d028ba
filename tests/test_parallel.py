"""Results do not depend on the joblib backend, and a Dask cluster gets the data once."""

import numpy as np
import pytest
from distributed import Client, LocalCluster
from hidden_oracles import regimes
from joblib import parallel_config
from numpy.testing import assert_allclose

from skmarkov import GibbsPosteriorSFT

X = np.ascontiguousarray(regimes(30_000)[0])  # long enough for the work to be handed out


def fit(**settings):
    return GibbsPosteriorSFT(n_components=3, random_state=0, **settings).fit(X)


@pytest.fixture(scope="module")
def alone():
    return fit()


def assert_same(model, expected):
    assert_allclose(model.posterior_.draws["location"], expected.posterior_.draws["location"], rtol=1e-6)
    assert_allclose([model.log_partition_, model.risk_bound_], [expected.log_partition_, expected.risk_bound_])


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_local_backends_give_the_same_fit(alone, backend):
    with parallel_config(backend):
        assert_same(fit(n_jobs=2), alone)


def test_dask_gives_the_same_fit_and_gets_the_data_once(alone):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        sent, scatter = [], client.scatter

        def recording(data, **options):
            sent.extend(data if isinstance(data, list) else [data])
            return scatter(data, **options)

        client.scatter = recording
        with parallel_config("dask", client=client, scatter=[X]):
            assert_same(fit(n_jobs=-1), alone)
        n_tasks = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(n_tasks.values()) > 2
    assert [array is X for array in sent if len(array) == len(X)] == [True]
