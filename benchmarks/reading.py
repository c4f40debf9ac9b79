"""Time and memory to read a CSV of a million rows, beside pandas.read_csv."""

import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import in_fresh_process, show

import spatialres as sr

ROWS, REPEATS = 1_000_000, 5


def survey():
    """A logger's table, with names, times, counts, coordinates and some empty cells."""
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "site": random.choice([f"S{k}" for k in range(200)], ROWS),
            "time": pd.date_range("2020-01-01", periods=ROWS, freq="min"),
            "x": random.uniform(5e5, 6e5, ROWS).round(1),
            "y": random.uniform(56e5, 57e5, ROWS).round(1),
            "count": random.poisson(20, ROWS),
            "level": np.where(random.random(ROWS) < 0.02, np.nan, random.normal(size=ROWS)).round(
                3
            ),
        }
    )


def seconds(reader, path, options):
    """Wall and CPU time of one reading. Both readers first read a small file, to load code."""
    warnings.simplefilter("ignore")
    small = path.with_name("small.csv")
    sr.read(small), pd.read_csv(small)
    start = time.perf_counter(), time.process_time()
    if reader:
        rows = len(sr.read(path) if reader == "ours" else pd.read_csv(path, **options))
        assert rows == ROWS
    return time.perf_counter() - start[0], time.process_time() - start[1]


def measure(*arguments):
    """The least times, and the least peak memory of the process."""
    runs = [in_fresh_process(seconds, *arguments) for _ in range(REPEATS)]
    return np.min([[*times, peak] for times, peak in runs], axis=0)


def main():
    data, rows = survey(), []
    random = np.random.default_rng(1)
    numbers = pd.DataFrame(random.normal(size=(ROWS, 4)), columns=list("xyzw"))
    holes = numbers.round(2).mask(random.random(numbers.shape) < 0.2)
    factors = (
        numbers[["y"]]
        .round(2)
        .assign(
            species=random.choice(["oak", "red elm", "Épicéa"], ROWS),
            aspect=random.choice(["N", "SE", "W"], ROWS),
        )
    )
    european, dated = {"sep": ";", "decimal": ","}, {"parse_dates": ["time"]}
    american = {"date_format": "%m/%d/%Y %H:%M"}
    cases = {
        "survey, with ISO times": (data, {}, {}),
        "the same, decimal commas": (data, european, european),
        "the same, all quoted": (data, {"quoting": 1}, {}),
        "the same, 01/31/2020 09:15": (data, american, {}),
        "the same, pandas with `parse_dates`": (data, american, dated),
        "numbers in full": (numbers, {}, {}),
        "short numbers": (numbers.round(2), {}, {}),
        "a fifth `NA`": (holes, {"na_rep": "NA"}, {}),
        "text factors": (factors, {}, {}),
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.csv")
        data[:50].to_csv(path.with_name("small.csv"), index=False)
        idle = measure(None, path, {})[2]
        for name, (table, writing, reading) in cases.items():
            table.to_csv(path, index=False, **writing)
            ours, theirs = (
                measure(who, path, reading) - [0, 0, idle] for who in ("ours", "pandas")
            )
            ratios = (
                f"{a:.{digits}f} / {b:.{digits}f} = {a / b:.2f}"
                for a, b, digits in zip(ours, theirs, (2, 2, 0), strict=True)
            )
            rows.append([name, f"{path.stat().st_size / 1e6:.0f}", *ratios])
    columns = ["file", "MB", "seconds", "CPU seconds", "added peak MB"]
    show(f"Reading {ROWS:,} rows, ours / pandas", rows, columns)


if __name__ == "__main__":
    main()
