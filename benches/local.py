"""Times a local model's fit and forecast of Lorenz-96, beside one in numba and BLAS.  usage: local.py [SITES]

Exits 0 where ngrc reaches the ratio, and the two forecasts agree.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import ngrc
import numba
import numpy as np
from scipy.linalg import cho_factor, cho_solve
from threadpoolctl import threadpool_limits

TARGET = 3
ROWS, HORIZON, DT = 200, 100, 0.01
K, NEIGHBORS, ALPHA = 4, 2, 1e-2
SPAN = 2 * NEIGHBORS + 1
TAPS = K * SPAN
FEATURES = (TAPS + 1) * (TAPS + 2) // 2
# Samples whose features are held at once, and sites that one thread takes at a time.
BLOCK, SHARE = 1024, 256
# Chaos magnifies the two solvers' rounding, so only these first steps are compared, in deviations.
COMPARED, TOLERANCE = 10, 1e-3


@numba.njit(nogil=True, fastmath=True)
def expand(z, t, first, out):
    """Writes a row for each feature, then the increment, of the sites from `first` on. `z` is padded."""
    count = out.shape[1]
    for i in range(TAPS):
        a, at = z[t - i // SPAN, first + i % SPAN :], 1 + TAPS + i * TAPS - i * (i - 1) // 2
        for n in range(count):
            out[1 + i, n] = a[n]
        for j in range(i, TAPS):
            b, row = z[t - j // SPAN, first + j % SPAN :], out[at + j - i]
            for n in range(count):
                row[n] = a[n] * b[n]
    out[0] = 1
    centre = first + NEIGHBORS
    out[FEATURES] = z[t + 1, centre : centre + count] - z[t, centre : centre + count]


@numba.njit(parallel=True, fastmath=True)
def roll(z, weights):
    """Fills the rows of the padded `z` after the first K, in nested form with the sites innermost."""
    sites = z.shape[1] - 2 * NEIGHBORS
    for t in range(K - 1, len(z) - 1):
        for share in numba.prange((sites + SHARE - 1) // SHARE):
            first = share * SHARE
            count = min(SHARE, sites - first)
            total, inner, at = np.full(count, weights[0]), np.empty(count), 1 + TAPS
            for i in range(TAPS):
                inner[:] = weights[1 + i]
                for j in range(i, TAPS):
                    b, weight = z[t - j // SPAN, first + j % SPAN :], weights[at]
                    for n in range(count):
                        inner[n] += weight * b[n]
                    at += 1
                a = z[t - i // SPAN, first + i % SPAN :]
                for n in range(count):
                    total[n] += inner[n] * a[n]
            for n in range(count):
                z[t + 1, first + NEIGHBORS + n] = z[t, first + NEIGHBORS + n] + total[n]
        for n in range(NEIGHBORS):
            z[t + 1, n], z[t + 1, sites + NEIGHBORS + n] = z[t + 1, sites + n], z[t + 1, NEIGHBORS + n]


def by_hand(series):
    mean, deviation, sites = series.mean(), series.std(), series.shape[1]
    z = np.pad((series - mean) / deviation, ((0, 0), (NEIGHBORS, NEIGHBORS)), "wrap")
    threads = numba.get_num_threads()

    def sums(thread):
        gram, room = np.zeros((FEATURES + 1, FEATURES + 1)), np.empty((FEATURES + 1) * BLOCK)
        for t in range(K - 1 + thread, len(z) - 1, threads):
            for first in range(0, sites, BLOCK):
                block = room[: (FEATURES + 1) * min(BLOCK, sites - first)].reshape(FEATURES + 1, -1)
                expand(z, t, first, block)
                gram += block @ block.T  # numpy calls syrk for this
        return gram

    with ThreadPoolExecutor(threads) as pool:
        gram = sum(pool.map(sums, range(threads)))
    penalty = np.diag([0.0] + [ALPHA] * (FEATURES - 1))
    weights = cho_solve(cho_factor(gram[:-1, :-1] + penalty), gram[:-1, -1])
    ahead = np.concatenate([z[-K:], np.empty((HORIZON, z.shape[1]))])
    roll(ahead, weights)
    return ahead[K:, NEIGHBORS:-NEIGHBORS] * deviation + mean


def by_ngrc(series):
    return ngrc.NGRC(K, 1, 2, ALPHA, neighbors=NEIGHBORS).fit(series).forecast(HORIZON, on_divergence="nan")


def measure(job, series):
    """The least seconds of three runs, and the forecast. An untimed run comes first, to compile."""
    time.sleep(0.3)  # lets the last contender's worker threads stop spinning
    forecast, seconds = job(series), []
    for _ in range(3):
        start = time.perf_counter()
        job(series)
        seconds.append(time.perf_counter() - start)
    return min(seconds), forecast


def main(sites=10_000):
    # Each thread makes its own BLAS calls, since two pools would fight for the cores.
    threadpool_limits(1, "blas")
    series = ngrc.lorenz96(ROWS, sites=sites, dt=DT, perturb=1.0)[0]
    (theirs, expected), (ours, found) = (measure(job, series) for job in (by_hand, by_ngrc))
    gap = np.abs(found - expected)[:COMPARED].max() / series.std()
    # A forecast that diverged would stop early, and so look fast.
    right = gap <= TOLERANCE and np.isfinite(found).all()
    verdict = f"{theirs / ours:.1f}x of {TARGET}" if right else "WRONG"
    print(f"sites={sites} numba={theirs * 1e3:.4g}ms ngrc={ours * 1e3:.4g}ms gap={gap:.1e} {verdict}")
    return int(not right or theirs / ours < TARGET)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
