"""NGRC's intervals, ordinary series and costs.  usage: estimator.py [part ...] [--quick]

The parts are coverage, autoregression, search, stream and each. It exits non-zero if a figure misses its limit.
--quick shrinks the work, to check that it runs, so its figures mean little.
"""

import sys
import time
import timeit

import ngrc
import numpy as np
from scipy.signal import lfilter
from series import autoregression, dataset, product, rmse, santafe_laser

QUICK = "--quick" in sys.argv
FIXED = {"k": 2, "s": 1, "p": 2, "alpha": 1e-3}


def white(n, seed):
    return np.random.default_rng(seed).standard_normal(n)


def ar(*weights):
    return lambda n, seed: lfilter([1], [1, *np.negative(weights)], white(n + 200, seed))[200:]


def seasonal(period, slope=0.0, noise=0.3):
    return lambda n, seed: np.sin(2 * np.pi * np.arange(n) / period) + slope * np.arange(n) + noise * white(n, seed)


def chaos(system, noise=0.0, channels=slice(None)):
    def make(n, seed):
        x = system(n, seed=seed, perturb=0.01)[0, :, channels]
        return x + noise * x.std(0) * white(x.shape, seed)

    return make


def walk(drift=0.0):
    return lambda n, seed: np.cumsum(drift + white(n, seed))


def laser(n, seed):
    return santafe_laser().ravel()[500 * seed :][:n].astype(float)


def linear(k):
    return {"k": k, "s": 1, "p": 1, "alpha": 1e-6}


# name: generator, horizon, fixed settings, the short and long training rows
KINDS = {
    "Lorenz": (chaos(ngrc.lorenz), 100, FIXED, (500, 3000)),
    "noisy Lorenz": (chaos(ngrc.lorenz, 0.02), 50, {**FIXED, "k": 3, "alpha": 1.0}, (500, 3000)),
    "noisy Henon": (chaos(ngrc.henon, 0.01), 8, {**FIXED, "k": 1}, (200, 3000)),
    "laser": (laser, 25, linear(16), (1000, 4000)),
    "AR(1)": (ar(0.8), 12, linear(1), (100, 2000)),
    "AR(2)": (ar(1.5, -0.8), 12, linear(2), (100, 2000)),
    "random walk": (walk(), 12, linear(1), (100, 2000)),
    "seasonal": (seasonal(12), 12, linear(12), (120, 2000)),
    "seasonal trend": (seasonal(12, 0.03), 12, linear(13), (120, 2000)),
}


def covered(settings, x, rows, horizon):
    """The share of new values inside their intervals. A forecast that diverged covers nothing."""
    model, origins = ngrc.NGRC(**settings).fit(x[:rows]), np.linspace(rows, len(x) - horizon, 100).astype(int)
    history, truth = np.stack([x[t - rows : t] for t in origins]), np.stack([x[t : t + horizon] for t in origins])
    lower, upper = model.forecast_interval(horizon, history=history, on_divergence="nan")
    return np.mean((lower <= truth) & (truth <= upper))


def coverage():
    """90% intervals, from 100 origins in as many new rows as were trained on, averaged over seeds."""
    for name, (make, horizon, fixed, lengths) in KINDS.items():
        for rows, seeds in zip(lengths, (12, 3), strict=True):
            data = [make(2 * rows, seed).reshape(2 * rows, -1) for seed in range(1 if QUICK else seeds)]
            for label, settings in (("searched", {}), ("fixed", fixed)):
                share = np.mean([covered(settings, x, rows, horizon) for x in data])
                yield f"{name}, {rows} rows, {label}", share, 0.85, 0.95


def ordinary():
    """NGRC's RMSE over the autoregression's. Over seeds it is the geometric mean."""
    synthetic = {
        "white noise": (white, 100),
        "AR(1)": (ar(0.8), 60),
        "AR(2)": (ar(1.5, -0.8), 150),
        "random walk": (walk(), 150),
        "drifting walk": (walk(0.3), 150),
        "weekly": (seasonal(7), 100),
        "monthly": (seasonal(12), 144),
        "monthly trend": (seasonal(12, 0.03), 144),
        "noisy line": (lambda n, seed: 0.1 * np.arange(n) + white(n, seed), 100),
        "growing seasons": (lambda n, seed: np.exp(0.15 * seasonal(12, 0.07)(n, seed)), 144),
    }
    cases = {name: [make(n, seed) for seed in range(1 if QUICK else 8)] for name, (make, n) in synthetic.items()}
    measured = {
        "Nile": dataset("nile")["volume"],
        "El Nino": dataset("elnino").iloc[:, 1:].to_numpy().ravel(),
        "CO2": dataset("co2")["co2"].resample("MS").mean().interpolate(),
        "sunspots": dataset("sunspots")["SUNACTIVITY"],
        **{name: dataset("macrodata")[name] for name in ("realgdp", "cpi", "unemp", "infl")},
    }
    for name, group in (cases | {name: [np.asarray(x, float)] for name, x in measured.items()}).items():
        ratios = [rmse(product, x, 6) / rmse(autoregression, x, 6) for x in group]
        yield f"{name} (worst {max(ratios):.2f})", np.exp(np.log(ratios).mean()), 0, 1.1


def timed(job):
    start = time.perf_counter()
    return job(), time.perf_counter() - start


def search():
    """A search's seconds, against three times its winner's own fit plus two."""
    clean = ngrc.lorenz(30_000 if QUICK else 10_000_000)[0]
    for name, x in (("clean", clean), ("noisy", clean + 0.1 * white(clean.shape, 0))):
        model, whole = timed(lambda x=x: ngrc.NGRC().fit(x))
        winner = ngrc.NGRC(model.k_, model.s_, model.p_, model.alpha_)
        own = timed(lambda x=x, winner=winner: winner.fit(x))[1]
        yield f"{name}, seconds for {len(x):,} rows ({winner} takes {own:.2f})", whole, 0, 3 * own + 2


def stream():
    x, calls = ngrc.lorenz(2000)[0], 2000 if QUICK else 200_000
    names = {"live": ngrc.NGRC(**FIXED).fit(x).stream(), "row": x[-1]}
    seconds = min(timeit.repeat("live.step(row)", globals=names, number=calls, repeat=7))
    yield "microseconds a step at 28 features", 1e6 * seconds / calls, 0, 1


def each():
    """The libraries are timed on some of the series, as a loop's cost is linear. Each keeps its best of three."""
    from contenders import PEERS, Shape

    count, some = (100, 5) if QUICK else (10_000, 300)
    many = (ngrc.lorenz(500 * count)[0].reshape(count, 500, 3) - [0, 0, 24]) / 24
    ours = min(timed(lambda: ngrc.fit_each(ngrc.NGRC(**FIXED), many))[1] for _ in range(3))

    def loop(name):
        for x in many[:some]:
            PEERS[name](Shape(d=3, k=2, p=2)).fit(x[None])

    theirs = {
        name: min(timed(lambda name=name: loop(name))[1] for _ in range(3)) * count / some
        for name in ("resdag", "reservoirpy", "rclib")
    }
    best = min(theirs, key=theirs.get)
    yield f"{count:,} series in {ours:.3f} s, times faster than {best}", theirs[best] / ours, 10, np.inf


PARTS = {"coverage": coverage, "autoregression": ordinary, "search": search, "stream": stream, "each": each}


def main(names):
    if not set(names) <= set(PARTS):
        return __doc__
    misses = 0
    for part in names or PARTS:
        for label, figure, least, most in PARTS[part]():
            miss = not least <= figure <= most
            misses += miss
            print(f"{part}: {label}: {figure:.3f}" + f"  MISSES {least:g} to {most:.3g}" * miss, flush=True)
    print(f"{misses} fall short" if misses else "none falls short")
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main([name for name in sys.argv[1:] if name != "--quick"]))
