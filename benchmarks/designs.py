"""How often `analyze` finds an effect that is not there, and one that is, in ordinary designs.

Usage: python benchmarks/designs.py [DESIGN ...] [--replicates N]

Power is against 2.8 true standard errors of either sign. Adding the effect moves every model's
limits by that much, so it needs no second analysis; the check of an uneven variance against the
plainer fit, which looks at the effects, is the one exception.
"""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from common import show
from studies import DESIGNS, draw, plain_field

import spatialres as sr

SEED = 20270101
STUDIES = [*DESIGNS, plain_field]


def replicate(number, count):
    """Rejections of a null and of an effect by three fits, and whether each extra was chosen."""
    random = np.random.default_rng([SEED, number, count])
    study = STUDIES[number](random)
    data, formula = study.data.assign(y=draw(study.covariance, random)), f"y ~ {study.terms}"
    found = sr.analyze(formula, data, **study.where)
    whole = " + ".join(filter(None, [formula, study.random]))
    true = sr.gls(whole, data, study.correlation, variance=study.variance, **study.where)
    x = true.estimates.design.x
    effect = 2.8 * np.sqrt(np.linalg.inv(x.T @ np.linalg.solve(study.covariance, x))[-1, -1])
    limits = [
        t.iloc[-1] for t in (found.independent.conf_int(), found.coefficients, true.conf_int())
    ]
    rejects = [
        [not row["lower"] <= value <= row["upper"] for value in (0, effect, -effect)]
        for row in limits
    ]
    return [
        *(null for null, _, _ in rejects),
        *((up + down) / 2 for _, up, down in rejects[1:]),
        "anisotropic" in found.name,
        found.best.request.variance is not None,
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=[study.__name__ for study in STUDIES])
    parser.add_argument("--replicates", type=int, default=500)
    options = parser.parse_args()
    os.environ["SPATIALRES_THREADS"] = "1"  # The replicates fill the cores.

    def rows(pool):
        for number, study in enumerate(STUDIES):
            if study.__name__ in options.designs:
                found = pool.map(
                    partial(replicate, number), range(options.replicates), chunksize=10
                )
                yield [study.__name__, *(f"{rate:.1%}" for rate in np.mean(list(found), axis=0))]

    columns = ["OLS", "analyze", "true model", "power, analyze", "power, true model"]
    with ProcessPoolExecutor() as pool:
        show("A null effect", rows(pool), ["design", *columns, "anisotropy", "variance"])


if __name__ == "__main__":
    main()
