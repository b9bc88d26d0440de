"""Writes a Parquet table, and fits it on a local Dask cluster without ever holding all of it."""

from tempfile import TemporaryDirectory

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.distributed import Client, LocalCluster
from matplotlib.figure import Figure

import thalweg as tw

FEATURES = ["distance_m", "stops", "rain_mm", "weekend", "driver_age", "parcel_g"]
# Loopback only, with no dashboard. The scheduler's HTTP port is any free one, not 8787.
LOCAL = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
}


def deliveries(day, rows=50_000):
    """One partition, in raw units. The last two features do not matter."""
    rng = np.random.default_rng(day)
    table = pd.DataFrame(
        {
            "distance_m": rng.gamma(2, 2500, rows),
            "stops": rng.poisson(4, rows),
            "rain_mm": rng.exponential(2, rows),
            "weekend": rng.random(rows) < 2 / 7,
            "driver_age": rng.integers(20, 65, rows),
            "parcel_g": rng.lognormal(6, 1, rows),
            "cancelled": rng.random(rows) < 0.1,
        }
    )
    minutes = 8 + table.distance_m / 400 + 3 * table.stops + table.rain_mm - 4 * table.weekend
    return table.assign(minutes=minutes + 5 * rng.standard_t(3, rows))


def main():
    with (
        TemporaryDirectory() as folder,
        LocalCluster(n_workers=2, threads_per_worker=1, **LOCAL) as cluster,
        Client(cluster),
    ):
        dd.from_map(deliveries, range(4)).to_parquet(folder)

        table = dd.read_parquet(folder)
        table = table[~table.cancelled]  # now Dask does not know the lengths of the partitions
        X, y = table[FEATURES], table.minutes
        spread = X.std().compute()

        path = tw.lasso_path(X, y, n_lams=40, fit_intercept=True, penalty_weights=spread)
        robust = tw.huber_l2(X, y, 0.0, fit_intercept=True)
        loss = tw.losses.huber(y, robust.predict(X))  # lazy, like the predictions
        print(path.summary(), robust.summary(), f"Huber loss: {loss.compute():.3f}", sep="\n\n")

    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    axes.semilogx(path.lam, path.coef.T * spread.to_numpy(), label=FEATURES)
    axes.set(xlabel="lam", ylabel="minutes per deviation", title="A Lasso path from Parquet")
    axes.legend(frameon=False)
    figure.savefig("parquet_cluster.png", dpi=120)
    print("\nSaved parquet_cluster.png")


if __name__ == "__main__":
    main()
