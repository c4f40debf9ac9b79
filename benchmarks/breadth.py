"""Every public function and command, at a usual size and at ten times that. Worst first.

Usage: python benchmarks/breadth.py [PATTERN] [--rows N] [--most SECONDS] [--show N]

PATTERN picks jobs by a regular expression on "job, layout". Each runs on one thread in a forked
process, so it needs Linux or macOS. Its memory is what that process's peak rose by.
"""

import argparse
import io
import os
import re
import resource
import sys
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout, suppress
from multiprocessing import get_context

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import psutil
import xarray
from common import show
from layouts import (
    EVERY,
    SPACE,
    TIME,
    clustered,
    globe,
    lattice,
    many_groups,
    many_levels,
    revisited,
    series,
)

import spatialres as sr
from spatialres.cli import main as spatialres

SURVEYS = (clustered, lattice, globe)
MODELS = (clustered, revisited, *TIME, many_levels)
FAMILIES = (clustered, *TIME)
KINSHIP = pd.DataFrame(0.5 ** np.abs(np.subtract.outer(range(50), range(50))))


def drawn(axes):
    np.ravel(axes)[0].figure.savefig(io.BytesIO(), format="png")
    plt.close("all")


def command(study, name, *arguments):
    line = [name, "data.csv", *arguments]
    for option, value in study.where.items():
        line += [f"--{option}", *map(str, np.ravel(value))]
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        spatialres(line, standalone_mode=False)


def cells(study):
    low, high = (study.data[study.where["coords"]].agg(end) for end in ("min", "max"))
    return sr.grid((*low, *high), np.sqrt((high - low).prod() / len(study.data)))


def covariate(study):
    """The file of a raster of relief, with twenty cells for each row."""
    low, high = (study.data[study.where["coords"]].agg(end) for end in ("min", "max"))
    side = int(np.sqrt(20 * len(study.data)))
    x, y = np.linspace(low, high, side).T
    values = np.sin(np.add.outer(np.arange(side), np.arange(side)) / 50)
    xarray.DataArray(values, {"y": y, "x": x}, name="relief").to_netcdf("relief.nc")
    return "relief.nc"


def mapped(study, similar):
    """A map with twenty cells for each row, at the parameters of a `similar` fit."""
    path = covariate(study)
    data = sr.sample(path, study.data, **study.where)
    fit = sr.gls("y ~ relief + f", data, similar.correlation, **study.where)
    extent = np.ptp(study.data[study.where["coords"]], axis=0)
    cell = np.sqrt(np.prod(extent) / len(study.data) / 20)
    return fit.map(None, cell, covariates=path, at={"f": "a"}, above=1, path="map.tif")


def areas(study):
    squares = cells(study)[::20]
    return squares.set_geometry(squares.buffer(np.ptp(study.data["east"]) / 50))


# Each job has its layouts, and takes a study. What it uses of `ols`, `fit` and the like is ready.
JOBS = {
    "read": ((clustered, many_levels), lambda s: sr.read("data.csv")),
    "grid": ((clustered,), cells),
    "gls": (EVERY, lambda s: s.gls(s.correlation)),
    "gls, independent": (MODELS, lambda s: s.gls(None)),
    "gls, uneven variance": (MODELS, lambda s: s.gls(s.correlation, variance="~ f")),
    "gls, variance by the mean": (MODELS, lambda s: s.gls(s.correlation, variance="~ fitted")),
    "Gaussian": (SURVEYS, lambda s: s.gls(sr.Gaussian())),
    "Spherical": (SURVEYS, lambda s: s.gls(sr.Spherical())),
    "Ratio": (SURVEYS, lambda s: s.gls(sr.Ratio())),
    "Matern": (SURVEYS, lambda s: s.gls(sr.Matern())),
    "anisotropic": (SURVEYS[:2], lambda s: s.gls(sr.Exponential(anisotropic=True))),
    "Sum in space": (SURVEYS, lambda s: s.gls(sr.Exponential() + sr.Exponential())),
    "Sum in time": (TIME, lambda s: s.gls(sr.Sum(sr.AR1()))),
    "AR1 * AR1": ((many_levels,), lambda s: s.gls(sr.AR1(along="east") * sr.AR1(along="north"))),
    "CAR1": (TIME, lambda s: s.gls(sr.CAR1())),
    "ARMA(3, 2)": ((series,), lambda s: s.gls(sr.ARMA(3, 2))),
    "CompoundSymmetry": ((many_groups,), lambda s: s.ols.refit(sr.CompoundSymmetry())),
    "Unstructured": ((many_groups,), lambda s: s.ols.refit(sr.Unstructured())),
    "glm": (EVERY, lambda s: s.glm()),
    "glm, negative binomial": ((clustered, many_groups), lambda s: s.glm("negative_binomial")),
    "glm, linear variance": (FAMILIES, lambda s: s.glm("negative_binomial1")),
    "glm, Tweedie": (FAMILIES, lambda s: s.glm("tweedie", "amount")),
    "glm, beta": (FAMILIES, lambda s: s.glm("beta", "share")),
    "glm, cloglog": (FAMILIES, lambda s: s.glm("binomial", "present", link="cloglog")),
    "glm, extra zeros": (FAMILIES, lambda s: s.glm("poisson", "sparse", zero="~ x")),
    "glm, hurdle": (FAMILIES, lambda s: s.glm("gamma", "amount", zero="~ x")),
    "smooth": (MODELS, lambda s: s.beside("s(n)").smooths()),
    "smooth, cyclic": ((series,), lambda s: s.beside("s(day, period=30)").smooths()),
    "among, AR1": (MODELS, lambda s: s.beside("(1 | lot)", among={"lot": sr.AR1()})),
    "among, Known": (MODELS, lambda s: s.beside("(1 | lot)", among={"lot": sr.Known(KINSHIP)})),
    "among, slopes over the map": (
        (revisited,),
        lambda s: s.beside("(0 + x | east:north)", among={"east:north": sr.Exponential()}),
    ),
    "separate": ((clustered,), lambda s: s.gls(sr.Exponential(within="f", separate=True))),
    "CAR": (SURVEYS, lambda s: s.gls(sr.CAR(neighbors=6))),
    "SAR": (SURVEYS, lambda s: s.gls(sr.SAR(neighbors=6))),
    "RandomWalk": (TIME, lambda s: s.gls(sr.RandomWalk())),
    "seasonal ARIMA": ((series,), lambda s: s.gls(sr.ARIMA(0, 1, 1, seasonal=(0, 1, 1, 7)))),
    "total": (SURVEYS, lambda s: s.fit.total(s.new, area=1, by="f")),
    "glm's total": ((clustered,), lambda s: s.counts.total(s.new, area=1)),
    "analyze, counts": (
        (clustered, *TIME),
        lambda s: sr.analyze(f"n{s.formula[1:]}", s.data, family="poisson", **s.where).finding,
    ),
    "analyze": (EVERY, lambda s: sr.analyze(s.formula, s.data, **s.where).finding),
    "compare": ((clustered, revisited, series), lambda s: sr.compare(s.ols, s.fit)),
    "select_order": (TIME, lambda s: sr.select_order(s.ols)),
    "summary": (MODELS, lambda s: s.fit.summary()),
    "adjusted": (MODELS, lambda s: s.fit.adjusted()),
    "anova": (MODELS, lambda s: s.fit.anova("marginal", adjusted=True)),
    "intervals": (MODELS, lambda s: s.fit.intervals()),
    "components": ((many_groups, many_levels), lambda s: s.fit.components(intervals=True)),
    "random_effects": ((many_groups, many_levels), lambda s: s.fit.random_effects()),
    "marginal_means": ((many_levels,), lambda s: s.fit.marginal_means("variety", letters=True)),
    "contrasts": ((many_levels,), lambda s: s.fit.contrasts("variety")),
    "sed": ((many_levels,), lambda s: s.fit.sed("variety")),
    "slopes": ((many_groups, many_levels), lambda s: s.fit.slopes("x", by="f")),
    "vif": ((many_levels,), lambda s: s.fit.vif()),
    "residuals": (MODELS, lambda s: s.fit.residuals()),
    "influence": (MODELS, lambda s: s.fit.influence()),
    "predict": (MODELS, lambda s: s.fit.predict(s.new)),
    "loo": (MODELS, lambda s: s.fit.loo()),
    "krige": (EVERY, lambda s: s.fit.krige(s.new)),
    "krige, areas": ((clustered,), lambda s: s.fit.krige(areas(s).assign(x=0, f="a"))),
    "krige, chance": (MODELS, lambda s: s.fit.krige(s.new, above=1, extrapolated=True)),
    "krige, known mean": (SURVEYS, lambda s: s.fit.krige(s.new, mean=0.9 * s.fit.params)),
    "sample": (SURVEYS, lambda s: sr.sample(covariate(s), s.data, interpolate=True, **s.where)),
    "map": (SURVEYS, lambda s: mapped(s, s.fit)),
    "simulate": (MODELS, lambda s: s.fit.simulate(size=100, seed=0)),
    "simulate, conditional": (MODELS, lambda s: s.fit.simulate(s.new, size=10, seed=0)),
    "to_raster": ((lattice,), lambda s: s.fit.to_raster(s.fit.residuals("response"))),
    "matrix": ((series,), lambda s: s.fit.correlation.matrix(s.data[:2000], **s.where)),
    "glm's summary": ((clustered, many_groups), lambda s: s.counts.summary()),
    "glm's krige": ((clustered,), lambda s: s.counts.krige(s.new)),
    "dispersion_test": ((clustered, many_groups), lambda s: sr.dispersion_test(s.counts)),
    "zero_test": ((clustered, many_groups), lambda s: sr.zero_test(s.counts)),
    "joint fit": (EVERY, lambda s: s.jointly(s.correlation)),
    "joint fit, independent": ((clustered, many_groups), lambda s: s.jointly(None)),
    "joint fit, a field at revisited sites": ((revisited,), lambda s: s.jointly(sr.Exponential())),
    "joint fit's summary": (MODELS, lambda s: (s.joint.summary(), s.joint.anova())),
    "joint fit's loo": (MODELS, lambda s: s.joint.loo()),
    "joint fit's krige": (MODELS, lambda s: s.joint.krige(s.new)),
    "joint fit's simulate": ((clustered, series), lambda s: s.joint.simulate(s.new, size=10)),
    "cross-variograms": (SPACE, lambda s: sr.variogram(s.data, ["w", "y", "x"], **s.where).fit()),
    "variogram": (EVERY, lambda s: sr.variogram(s.ols)),
    "variogram, directions": (SURVEYS, lambda s: sr.variogram(s.ols, directions=[0, 45, 90, 135])),
    "variogram, Dowd": (SURVEYS, lambda s: sr.variogram(s.ols, estimator="dowd")),
    "variogram, time lags": ((revisited,), lambda s: sr.variogram(s.ols, time_lags=5).fit()),
    "variogram's fit": (SURVEYS, lambda s: sr.variogram(s.ols).fit("exponential + spherical")),
    "standard_error": ((clustered,), lambda s: sr.variogram(s.ols).fit().standard_error(areas(s))),
    "variogram_map": (SPACE, lambda s: sr.variogram_map(s.ols)),
    "variogram_cloud": ((revisited,), lambda s: sr.variogram_cloud(s.ols)),
    "envelope": ((*SPACE, *TIME), lambda s: sr.envelope(s.fit)),
    "moran": ((*SPACE, many_levels), lambda s: sr.moran(s.ols)),
    "correlogram": ((*SPACE, many_levels), lambda s: sr.correlogram(s.ols)),
    "local_moran": (SPACE, lambda s: sr.local_moran(s.ols)),
    "spatial_folds": (SPACE, lambda s: list(sr.spatial_folds(s.ols).split())),
    "acf, pacf": (TIME, lambda s: (sr.acf(s.ols), sr.pacf(s.ols))),
    "signature": (TIME, lambda s: sr.signature(s.ols)),
    "ljung_box, runs_test": (TIME, lambda s: (sr.ljung_box(s.ols), sr.runs_test(s.ols))),
    "shapiro": (TIME, lambda s: sr.shapiro(s.data[:5000], "y")),
    "plot.bubble": (SPACE, lambda s: drawn(sr.plot.bubble(s.ols))),
    "plot.surface": ((lattice,), lambda s: drawn(sr.plot.surface(s.ols))),
    "plot.field": ((lattice, many_levels), lambda s: drawn(sr.plot.field(s.ols))),
    "plot.kriging": (
        SURVEYS,
        lambda s: drawn(sr.plot.kriging(s.fit.krige(s.new), s.new, **s.where)),
    ),
    "plot.clusters": (SURVEYS, lambda s: drawn(sr.plot.clusters(sr.local_moran(s.ols)))),
    "plot.folds": (SURVEYS, lambda s: drawn(sr.plot.folds(sr.spatial_folds(s.ols)))),
    "plot.variogram": (SURVEYS, lambda s: drawn(sr.plot.variogram(sr.variogram(s.ols), s.fit))),
    "plot.variogram, cross-variograms": (
        (globe,),
        lambda s: drawn(
            sr.plot.variogram(sr.variogram(s.data, ["w", "y"], **s.where), "spherical")
        ),
    ),
    "plot.variogram_map": (
        (globe,),
        lambda s: drawn(sr.plot.variogram_map(sr.variogram_map(s.ols))),
    ),
    "plot.correlogram": ((globe,), lambda s: drawn(sr.plot.correlogram(sr.correlogram(s.ols)))),
    "plot.cloud": ((revisited,), lambda s: drawn(sr.plot.cloud(sr.variogram_cloud(s.ols)))),
    "plot.space_time": (
        (revisited,),
        lambda s: drawn(sr.plot.space_time(sr.variogram(s.ols, time_lags=5), s.fit)),
    ),
    "plot.acf, plot.pacf": (TIME, lambda s: [drawn(f(s.ols)) for f in (sr.plot.acf, sr.plot.pacf)]),
    "plot.series": (TIME, lambda s: drawn(sr.plot.series(s.ols))),
    "plot.regression": (MODELS, lambda s: drawn(sr.plot.regression(s.fit))),
    "plot.residuals, plot.qq": (
        TIME,
        lambda s: [drawn(f(s.fit)) for f in (sr.plot.residuals, sr.plot.qq)],
    ),
    "plot.effect": (MODELS, lambda s: drawn(sr.plot.effect(s.fit, "x"))),
    "plot.interaction": (MODELS, lambda s: drawn(sr.plot.interaction(s.fit, "x", "f"))),
    "plot.means": ((many_levels,), lambda s: drawn(sr.plot.means(s.fit.marginal_means("variety")))),
    "plot.matrix": ((many_levels,), lambda s: drawn(sr.plot.matrix(s.fit.corr_params()))),
    "plot.profile": ((series,), lambda s: drawn(sr.plot.profile(s.fit))),
    "spatialres analyze": (EVERY, lambda s: command(s, "analyze", s.formula)),
    "spatialres krige": (
        SURVEYS,
        lambda s: command(
            s,
            "krige",
            "y ~ relief",
            "--covariates",
            covariate(s),
            "--correlation",
            "exponential",
            "--above",
            "1",
            "--total",
            "--area",
            "1",
        ),
    ),
    "spatialres variogram": (SPACE, lambda s: command(s, "variogram", "y", "-o", "out.png")),
    "spatialres bubble": (SURVEYS, lambda s: command(s, "bubble", "y", "-o", "out.png")),
    "spatialres clusters": (SURVEYS, lambda s: command(s, "clusters", "y", "-o", "out.png")),
    "spatialres acf": (TIME, lambda s: command(s, "acf", "y", "-o", "out.png")),
}


def _run(work, study, pipe):
    resident, start = psutil.Process().memory_info().rss, time.process_time()
    try:
        work(study)
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {error}")
        return
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    pipe.send((round(time.process_time() - start, 3), max(peak - resident, 0) // 2**20))


def measure(work, study, most):
    """Seconds and MB, or else why there are none."""
    with suppress(sr.SpatialResError):  # The job will report it.
        for name in {"ols", "fit", "counts", "joint"} & set(work.__code__.co_names):
            getattr(study, name)
    study.data.to_csv("data.csv", index=False)
    context = get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=_run, args=(work, study, theirs))
    process.start()
    found = ours.recv() if ours.poll(most) else f"over {most:g} s"
    process.kill()
    process.join()
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--most", type=float, default=120)
    parser.add_argument("--show", type=int, default=15)
    options, timings, failures = parser.parse_args(), [], []
    os.environ["SPATIALRES_THREADS"] = "1"
    plt.switch_backend("agg")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for layout in EVERY:
            sizes = (300, options.rows, 10 * options.rows)
            tiny, *studies = (layout(rows, np.random.default_rng(rows)) for rows in sizes)
            for job, (layouts, work) in JOBS.items():
                name = f"{job}, {layout.__name__.replace('_', ' ')}"
                if layout not in layouts or not re.search(options.pattern, name):
                    continue
                tiny.data.to_csv("data.csv", index=False)
                with suppress(Exception):  # This loads what the job needs; a failure shows below.
                    work(tiny)
                usual, large = found = [measure(work, study, options.most) for study in studies]
                print(name, *found, sep="; ", file=sys.stderr)
                if reasons := [each for each in found if isinstance(each, str)]:
                    failures.append([name, reasons[0]])
                else:
                    timings.append((name, usual[0], large[0], large[0] / usual[0], large[1]))
    columns = ["job", f"{options.rows:,} rows", "ten times as many", "growth", "memory"]
    orders = {
        "The worst growth, of jobs that come to take a second": lambda row: row[3] * (row[2] > 1),
        "The worst time": lambda row: row[2],
        "The worst memory": lambda row: row[4],
    }
    for title, key in orders.items():
        worst = sorted(timings, key=key, reverse=True)[: options.show]
        rows = [
            [n, f"{a:.2f} s", f"{b:.1f} s", f"{g:.0f}×", f"{m:,.0f} MB"] for n, a, b, g, m in worst
        ]
        show(title, rows, columns)
    quick = sum(row[2] < 1 for row in timings)
    print(f"\nOf {len(timings)} jobs, {quick} take under a second at the larger size.")
    if failures:
        show("Not finished", failures, ["job", "why"])


if __name__ == "__main__":
    main()
