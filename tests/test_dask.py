from distributed import Client, LocalCluster

from galaxy_rf_destinations.models import store
from galaxy_rf_destinations.synthetic import synthetic_history


def test_dask_workers_fit_the_same_models(site):
    def digests():
        manifest = store.read_manifest(site.data_dir, store.live_version(site.data_dir))
        return manifest["calibration"], {tool: entry["model"] for tool, entry in manifest["tools"].items()}

    site.run("import", site.write(synthetic_history(20_000)))
    site.run("train", "--workers", 1)
    alone = digests()
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        site.run("train", "--full", "--dask", cluster.scheduler_address)
        with Client(cluster) as client:
            assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 2
    assert digests() == alone
