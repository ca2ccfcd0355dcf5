"""What a frame costs beside its array, and how long the command takes.  usage: frames.py

Each figure is the best of several runs, taken in turn. Exits 0 where all are under their limits.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import ngrc
import numpy as np
import pandas as pd
import polars as pl

ROWS, MOST_RATIO, MOST_SECONDS = 1_000_000, 1.5, 1.2


def best(jobs, runs):
    seconds = dict.fromkeys(jobs, np.inf)
    for _ in range(runs):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            seconds[name] = min(seconds[name], time.perf_counter() - start)
    return seconds


def main():
    values = ngrc.lorenz(ROWS)[0]
    frame = pd.DataFrame(values, pd.date_range("2020", periods=ROWS, freq="min", name="time"), list("xyz"))
    inputs = {
        "array": values,
        "pandas": frame,
        "pandas with a zone": frame.tz_localize("UTC").tz_convert("Europe/Paris"),
        "pandas with a time column": frame.reset_index(),
        "polars": pl.DataFrame({"time": frame.index.to_numpy(), **dict(zip("xyz", values.T, strict=True))}),
    }
    over = False
    for title, model, runs in (("k=2, p=2", ngrc.NGRC(2, 1, 2, 1e-6), 15), ("searched", ngrc.NGRC(), 2)):
        seconds = best({name: partial(model.fit, data) for name, data in inputs.items()}, runs)
        for name, taken in seconds.items():
            print(f"fit of {ROWS:,} rows, {title}, {name}: {1e3 * taken:.0f} ms, {taken / seconds['array']:.2f}x")
        over |= max(seconds.values()) > MOST_RATIO * seconds["array"]
    with tempfile.TemporaryDirectory() as folder:
        frame[:1000].to_csv(path := Path(folder, "lorenz.csv"))
        command = [sys.executable, "-m", "ngrc", "forecast", path, "--horizon", "100"]
        taken = best({"": partial(subprocess.check_output, command)}, 5)[""]
    print(f"ngrc forecast, 1,000 rows, searched: {taken:.2f} s")
    return over or taken > MOST_SECONDS


if __name__ == "__main__":
    sys.exit(main())
