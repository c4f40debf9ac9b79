"""The default fit against the exact one, for an intercept, a random predictor and a gradient.

Usage: python benchmarks/vecchia_accuracy.py ROWS [--seeds N] [--families NAME ...]

The field is simulated exactly, with a nugget of 0.2. Above 8,000 rows one exact likelihood takes
most of a minute, so `--local` searches for the exact optimum only around the default fit's.
"""

import argparse

import numpy as np
from common import XY, field, show, timed

import spatialres as sr
from spatialres.parallel import serial_blas
from spatialres.regression.search import space_of

RANGES = {"Exponential": 0.1, "Gaussian": 0.1, "Spherical": 0.3, "Ratio": 0.1}


class Exactly:
    """A correlation that simulates by one dense factor, at any size."""

    def __init__(self, correlation):
        self.correlation = correlation

    def simulate(self, data, seed, **where):
        layout = sr.gls("x ~ 1", data, **where)._setting.layout
        whitener = self.correlation._whitener(layout, layout.blocks(None))
        return whitener.color(seed.standard_normal((len(data), 1)))[:, 0]


def exact_nearby(fit):
    problem, layout = fit._problem, fit._setting.layout
    space, plan = space_of(fit._template, layout), layout.blocks(None)
    with serial_blas():
        f = problem.objective(space, plan)
        best = problem.refine(space, f, None, list(fit._estimate.maxima[:1]), 2e-3)[0]
    return fit.refit(space.build(best.x), solver="exact")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--families", nargs="+", default=list(RANGES))
    parser.add_argument("--local", action="store_true")
    options, rows = parser.parse_args(), []
    for name in options.families:
        family = getattr(sr, name)
        for seed in range(options.seeds):
            data = field(options.rows, Exactly(family(RANGES[name], 0.2)), seed)
            seconds, fit = timed(lambda d=data, f=family: sr.gls("y ~ x + east", d, f(), **XY), 1)
            exact = fit
            if fit.solver != "exact":
                exact = exact_nearby(fit) if options.local else fit.refit(solver="exact")
            shift = np.abs((fit.params - exact.params) / exact.bse).max()
            error = np.abs(fit.bse / exact.bse - 1).max()
            rows.append(
                [name, seed, fit.solver, f"{seconds:.1f} s", f"{shift:.3f}", f"{error:.1%}"]
            )
    columns = ["family", "seed", "solver", "time", "largest shift, in SE", "largest error of an SE"]
    show(f"{options.rows:,} points", rows, columns)


if __name__ == "__main__":
    main()
