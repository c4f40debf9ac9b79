"""How do follicle counts follow the oestrous cycle, when each mare is counted day after day?"""

from pathlib import Path

import spatialres as sr

DATA, OUTPUT = Path(__file__).parent.parent / "data", Path("output")
OUTPUT.mkdir(exist_ok=True)

ovary = sr.read(DATA / "ovary.csv")
ols = sr.gls("follicles ~ sin(2*pi*Time) + cos(2*pi*Time)", ovary, time="visit", groups="Mare")
chosen = sr.select_order(ols)

print(chosen, chosen.best.adjusted(), sr.ljung_box(chosen.best, lags=10).tail(1), sep="\n\n")

ax = sr.plot.effect(chosen.best, "Time", adjusted=True)
ax.figure.savefig(OUTPUT / "mare_follicles.png", dpi=150)
