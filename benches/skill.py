"""Forecast skill on chaotic systems.  usage: skill.py DATA.npz {clean|noisy|partial} {ngrc|grid|esn}

Trains on 4,000 samples and forecasts 3,000 from each of 20 later starts. A system's score is the mean
number of steps before the error passes 0.4 standard deviations; the figure is their geometric mean.
`grid` and `esn` are the baselines. attractors.py makes the data.
"""

import itertools
import sys
import time

import numpy as np

TRAIN, HORIZON, HISTORY = 4000, 3000, 300
STARTS = np.arange(4000, 7000, 150)


def valid_steps(forecast, truth):
    with np.errstate(all="ignore"):
        good = np.sqrt(((forecast - truth) ** 2).mean(-1)) < 0.4
    return np.cumprod(good, axis=-1).sum(-1)


def windows(x, starts, before, after):
    return np.stack([x[s - before : s + after] for s in starts])


def choose(candidates, train):
    """Picks the candidate that forecasts the last quarter of the training data best, and refits it."""
    starts = np.arange(3000, 3400, 40)
    history, truth = windows(train, starts, HISTORY, 0), windows(train, starts, 0, 600)

    def merit(fit):
        try:
            forecast = fit(train[:3000])(history, 600)
        except np.linalg.LinAlgError:
            return -1, 0
        return valid_steps(forecast, truth).mean(), -np.nan_to_num(abs(forecast - truth)[:, :40].mean(), nan=9)

    return max(candidates, key=merit)(train)


def grid(train):
    """The search that resdag's page advises: small k, s, p and alpha by decades, on exact ridge."""
    from math import comb

    from contenders import Handmade, Shape

    def candidate(k, s, p, alpha):
        def fit(x):
            model = Handmade(Shape(x.shape[1], k, p, s, alpha=alpha))
            model.fit(x[None])
            return model.forecast

        return fit

    space = itertools.product((1, 2, 3, 4), (1, 2), (2, 3), 10.0 ** np.arange(-8, -1))
    return choose([candidate(*c) for c in space if comb(train.shape[1] * c[0] + c[2], c[2]) <= 500], train)


def esn(train, units=400):
    """A leaky echo-state network with the input also fed to the readout, searched the same way."""
    rng = np.random.default_rng(0)
    recurrent = rng.standard_normal((units, units)) * (rng.random((units, units)) < 0.03)
    recurrent /= abs(np.linalg.eigvals(recurrent)).max()
    feed, bias = rng.uniform(-1, 1, (train.shape[1], units)), rng.uniform(-1, 1, units)
    cache = {}

    def candidate(radius, gain, leak, alpha):
        weights = radius * recurrent

        def step(h, x):
            return (1 - leak) * h + leak * np.tanh(h @ weights + gain * x @ feed + bias)

        def fit(x):
            key = radius, gain, leak, len(x)
            if key not in cache:
                states = np.array(list(itertools.accumulate(x[:-1], step, initial=np.zeros(units)))[1:])
                rows = np.c_[states, x[:-1]][100:]
                cache[key] = rows.T @ rows, rows.T @ x[101:]
            gram, cross = cache[key]
            readout = np.linalg.solve(gram + alpha * np.eye(len(gram)), cross)

            def forecast(history, horizon):
                h, out = np.zeros((len(history), units)), []
                for t in range(-100, -1):
                    h = step(h, history[:, t])
                now = history[:, -1]
                for _ in range(horizon):
                    h = step(h, now)
                    now = np.c_[h, now] @ readout
                    out.append(now)
                return np.stack(out, 1)

            return forecast

        return fit

    space = itertools.product((0.3, 0.9), (0.2, 0.8), (1.0, 0.4), (1e-11, 1e-8, 1e-5, 1e-2))
    return choose([candidate(*c) for c in space], train)


def ngrc(train):
    import ngrc as product

    model = product.NGRC().fit(train)
    return lambda history, horizon: model.forecast(horizon, history=history, on_divergence="nan")


def score(task):
    contender, condition, x = task
    truth = (x - x[:TRAIN].mean(0)) / x[:TRAIN].std(0)
    truth = np.ascontiguousarray(truth[:, :1] if condition == "partial" else truth)
    seen = truth + (condition == "noisy") * 0.01 * np.random.default_rng(0).standard_normal(truth.shape)
    start = time.perf_counter()
    with np.errstate(all="ignore"):
        forecaster = globals()[contender](seen[:TRAIN])
        seconds = time.perf_counter() - start
        forecast = forecaster(windows(seen, STARTS, HISTORY, 0), HORIZON)
        clamped = (forecast == forecast.max(1, keepdims=True)) | (forecast == forecast.min(1, keepdims=True))
        bounded = ((abs(forecast) < 3 * abs(truth).max()).all((1, 2)) & (clamped.mean(1).max(1) < 0.05)).mean()
    return valid_steps(forecast, windows(truth, STARTS, 0, HORIZON)).mean(), bounded, seconds


def measure(path, condition, contender):
    """Valid steps, the share of forecasts that stay bounded, and the median seconds for a fit."""
    tasks = [(contender, condition, x) for x in np.load(path).values()]
    steps, bounded, seconds = np.array(list(map(score, tasks))).T
    return np.exp(np.log(steps + 1).mean()), bounded.mean(), np.median(seconds)


if __name__ == "__main__":
    print("{:.0f} steps, {:.0%} bounded, fit {:.2f} s".format(*measure(*sys.argv[1:])))
