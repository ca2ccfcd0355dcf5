"""The memory that a long fit needs beyond its input, and the time to import.  usage: footprint.py

Each figure comes from a fresh process, on Linux or macOS. Exits 0 where all are under their limits.
"""

import multiprocessing
import resource
import subprocess
import sys

import ngrc
import numpy as np

ROWS, MOST_MB, MOST_MS = 10_000_000, 25, 20
IMPORT = "import time, numpy; start = time.perf_counter(); import ngrc; print(time.perf_counter() - start)"


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def fit_megabytes(solver):
    """How far a fit of 28 features raises the peak resident memory."""
    # Filled in small pieces: a large temporary would raise the peak beforehand, and hide the fit's.
    x, last = np.empty((ROWS, 3)), ngrc.lorenz(1)[0, 0]
    for piece in x.reshape(-1, 1000, 3):
        rows = ngrc.lorenz(1000, x0=last, perturb=0, discard=1)[0]
        piece[:], last = (rows - (0, 0, 24)) / 24, rows[-1]
    before = peak_bytes()
    inp = ngrc.reservoir_input(3)
    model = ngrc.ESNModel(inp, ngrc.CGReadoutLayer(28, 3, name="next", solver=solver)(ngrc.NGReservoir(3)(inp)))
    ngrc.ESNTrainer(model).fit(x[:1], x[1:-1], {"next": x[2:]})
    return (peak_bytes() - before) / 1e6


def main():
    figures = []
    for solver in ("auto", "qr"):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            figures.append(
                (f"fit of {ROWS:,} rows, solver={solver}", pool.apply(fit_megabytes, [solver]), MOST_MB, "MB")
            )
    seconds = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(15)]
    figures.append(("import ngrc after numpy", 1e3 * np.median(seconds), MOST_MS, "ms"))
    for name, value, most, unit in figures:
        print(f"{name}: {value:.1f} {unit}, {value / most:.2f}x the limit of {most} {unit}")
    return any(value >= most for _, value, most, _ in figures)


if __name__ == "__main__":
    sys.exit(main())
