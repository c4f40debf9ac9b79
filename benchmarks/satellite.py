"""Kriging the land temperatures of Heaton et al. (2019).

Usage: python benchmarks/satellite.py FILE, a CSV file with lon, lat, temp and train (1 or 0).
"""

import sys

import numpy as np
import pandas as pd
from common import show, timed

import spatialres as sr


def predict(train, test, correlation):
    fit = sr.gls("temp ~ lon + lat", train, correlation, coords=["lon", "lat"], crs=4326)
    return fit.krige(test)


def main(path):
    data, rows = pd.read_csv(path).dropna(), []
    train, test = data[data["train"] == 1], data[data["train"] == 0]
    predict(train[::25], test[:50], sr.Exponential())
    for correlation in (sr.Exponential(anisotropic=True), sr.Exponential()):
        seconds, kriged = timed(lambda c=correlation: predict(train, test, c), 1)
        rmse = np.sqrt(np.mean((kriged["mean"] - test["temp"]) ** 2))
        covered = test["temp"].between(kriged["lower"], kriged["upper"]).mean()
        rows.append([correlation.name, f"{rmse:.3f}", f"{covered:.1%}", f"{seconds:.0f} s"])
    title = f"{len(train):,} pixels fitted and {len(test):,} kriged"
    show(title, rows, ["model", "RMSE", "95% intervals cover", "fit and krige"])


if __name__ == "__main__":
    main(sys.argv[1])
