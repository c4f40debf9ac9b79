import json
import os
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

import spatialres as sr

matplotlib.use("agg")
os.environ["MPLBACKEND"] = "agg"
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def r():
    """Values from R, written by reference/make.R."""
    return json.loads((ROOT / "tests/reference/values.json").read_text())


@pytest.fixture
def meuse():
    return pd.read_csv(ROOT / "data/meuse.csv")


@pytest.fixture
def meuse_layer(meuse):
    import geopandas

    points = geopandas.points_from_xy(meuse["x"], meuse["y"])
    return geopandas.GeoDataFrame(meuse, geometry=points, crs=28992)


@pytest.fixture
def wheat():
    return pd.read_csv(ROOT / "data/wheat2.csv")


@pytest.fixture
def ovary():
    return pd.read_csv(ROOT / "data/ovary.csv")


@pytest.fixture
def huron():
    return pd.read_csv(ROOT / "data/lake_huron.csv")


@pytest.fixture
def ols(meuse):
    return sr.gls("log(zinc) ~ sqrt(dist)", meuse, coords=["x", "y"], crs=28992)
