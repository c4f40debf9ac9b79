"""Time and memory to read a CSV of a million rows, beside pandas.read_csv."""

import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import in_fresh_process, show

import spatialres as sr

ROWS, REPEATS = 1_000_000, 3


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
    """The time of one reading. Both readers have first read a small file, to load their code."""
    warnings.simplefilter("ignore")
    small = path.with_name("small.csv")
    sr.read(small), pd.read_csv(small)
    start = time.perf_counter()
    if reader:
        rows = len(sr.read(path) if reader == "ours" else pd.read_csv(path, **options))
        assert rows == ROWS
    return time.perf_counter() - start


def measure(*arguments):
    """The least time, and the least peak memory of the process."""
    return np.min([in_fresh_process(seconds, *arguments) for _ in range(REPEATS)], axis=0)


def main():
    data, rows = survey(), []
    numbers = pd.DataFrame(np.random.default_rng(1).normal(size=(ROWS, 4)), columns=list("xyzw"))
    european = {"sep": ";", "decimal": ","}
    cases = {
        "survey": (data, {}, {}),
        "survey, pandas with parse_dates": (data, {}, {"parse_dates": ["time"]}),
        "numbers in full": (numbers, {}, {}),
        "short numbers": (numbers.round(2), {}, {}),
        "decimal commas": (data, european, european),
        "all quoted": (data, {"quoting": 1}, {}),
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.csv")
        data[:50].to_csv(path.with_name("small.csv"), index=False)
        idle = measure(None, path, {})[1]
        for name, (table, writing, reading) in cases.items():
            table.to_csv(path, index=False, **writing)
            ours, theirs = (measure(who, path, reading) - [0, idle] for who in ("ours", "pandas"))
            times, memory = (
                f"{a:.{digits}f} / {b:.{digits}f} = {a / b:.2f}"
                for a, b, digits in zip(ours, theirs, (2, 0), strict=True)
            )
            rows.append([name, f"{path.stat().st_size / 1e6:.0f}", times, memory])
    columns = ["file", "MB", "seconds, ours / pandas", "added peak MB, ours / pandas"]
    show(f"Reading {ROWS:,} rows", rows, columns)


if __name__ == "__main__":
    main()
