"""Does zinc fall with distance from the Meuse, once neighbouring samples count for less?"""

from pathlib import Path

import matplotlib.pyplot as plt
import shapely

import spatialres as sr

DATA, OUTPUT = Path(__file__).parent.parent / "data", Path("output")
OUTPUT.mkdir(exist_ok=True)

meuse = sr.read(DATA / "meuse.csv")
outline = shapely.Polygon(sr.read(DATA / "meuse_outline.csv").to_numpy())
ols = sr.gls("log(zinc) ~ sqrt(dist)", meuse, coords=["x", "y"], crs=28992)
fit = ols.refit(sr.Spherical())

print(sr.moran(ols), sr.compare(ols, fit), fit.adjusted(), fit.intervals(), sep="\n\n")

figure, (left, right) = plt.subplots(
    1, 2, figsize=(10, 4.2), layout="constrained", width_ratios=[1, 1.3]
)
sr.plot.bubble(ols, outline=outline, ax=left)
sr.plot.variogram(sr.variogram(ols), fit, ax=right)
figure.savefig(OUTPUT / "soil_zinc.png", dpi=150)
