"""Which wheat varieties yield most, once the fertility of the field is allowed for?"""

from pathlib import Path

import spatialres as sr

DATA, OUTPUT = Path(__file__).parent.parent / "data", Path("output")
OUTPUT.mkdir(exist_ok=True)

wheat = sr.read(DATA / "wheat2.csv")
ols = sr.gls("yield ~ variety", wheat, coords=["longitude", "latitude"], crs="planar")
fit = ols.refit(sr.Ratio())

print("Independent plots:", ols.anova(), "Correlated plots:", fit.anova(adjusted=True), sep="\n")
print(fit.contrasts("variety", adjusted=True).nsmallest(5, "p"))

ax = sr.plot.means(fit.contrasts("variety", control="ARAPAHOE", adjusted=True), sort=True)
ax.figure.savefig(OUTPUT / "wheat_trial.png", dpi=150)
