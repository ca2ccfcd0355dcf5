"""How long a degree-13 model follows Lorenz, given data exact to float64.

usage: precision.py {gram|qr|resdag|graph|estimator}.  The first three are baselines; the last two are ngrc.
The set-up is that of Schötz and Boers (the PolyProp code): 8,192 samples at dt = 1/32, and a forecast is valid until
its error passes half the attractor's size. The figure is the mean over 20 starts, in Lyapunov times.
"""

import itertools
import sys
import time

import numpy as np

TRAIN, HORIZON, DEGREE = 8192, 1600, 13
STARTS = TRAIN + 400 * np.arange(1, 21)
LYAPUNOV_TIMES_PER_STEP = 0.906 / 32


def exact_lorenz(samples, bits=160, order=40):
    """Taylor steps in fixed point, rounded to float64 only on the way out."""
    state, rows = [12 << bits, 18 << bits, 24 << bits], []
    for _ in range(samples):
        x, y, z = ([v] for v in state)
        for n in range(order):
            xz, xy = (sum(map(int.__mul__, x, reversed(v))) >> bits for v in (z, y))
            slopes = 10 * (y[n] - x[n]), 28 * x[n] - y[n] - xz, xy - 8 * z[n] // 3
            for series, slope in zip((x, y, z), slopes, strict=True):
                series.append(slope // (32 * (n + 1)))
        state = [sum(x), sum(y), sum(z)]
        rows.append([state[0], state[1], state[2] - (24 << bits)])
    return np.array([[v / (16 << bits) for v in row] for row in rows])


def by_hand(solve):
    powers = np.array([e for e in itertools.product(range(DEGREE + 1), repeat=3) if sum(e) <= DEGREE])

    def features(x):
        table = x[..., None] ** np.arange(DEGREE + 1)
        return table[:, 0, powers[:, 0]] * table[:, 1, powers[:, 1]] * table[:, 2, powers[:, 2]]

    def fit(train):
        weights = solve(features(train[:-1]), np.diff(train, axis=0))

        def forecast(history):
            out = [history[:, -1]]
            for _ in range(HORIZON):
                out.append(out[-1] + features(out[-1]) @ weights)
            return np.stack(out[1:], 1)

        return forecast

    return fit


def householder(rows, targets):
    q, r = np.linalg.qr(rows)
    return np.linalg.solve(r, q.T @ targets)


def resdag(train):
    import resdag as rd
    import torch

    x = torch.from_numpy(train[None])
    inp, layer = rd.reservoir_input(3), rd.NGReservoir(3, k=1, p=DEGREE, cumulative=True, include_constant=False)
    model = rd.ESNModel(inp, rd.SVDReadoutLayer(layer.feature_dim, 3, name="next", alpha=0.0)(layer(inp))).double()
    rd.ESNTrainer(model).fit((x[:, :1],), (x[:, 1:-1],), {"next": x[:, 2:]})
    return lambda history: model.forecast(torch.from_numpy(history), horizon=HORIZON).numpy()


def graph(train):
    import ngrc

    x = train[None]
    inp, layer = ngrc.reservoir_input(3), ngrc.NGReservoir(3, k=1, p=DEGREE, cumulative=True, include_constant=False)
    step = ngrc.CGReadoutLayer(layer.feature_dim, 3, name="step", alpha=0.0)(layer(inp))
    model = ngrc.ESNModel(inp, ngrc.Add()(inp, step))
    ngrc.ESNTrainer(model).fit((x[:, :1],), (x[:, 1:-1],), {"step": x[:, 2:] - x[:, 1:-1]})
    return lambda history: model.forecast(history, horizon=HORIZON, on_divergence="nan")


def estimator(train):
    import ngrc

    model = ngrc.NGRC().fit(train)
    return lambda history: model.forecast(HORIZON, history=history, on_divergence="nan")


gram = by_hand(lambda rows, targets: np.linalg.solve(rows.T @ rows, rows.T @ targets))
qr = by_hand(householder)


def measure(contender):
    """Lyapunov times of valid forecast, and seconds for the fit."""
    x = exact_lorenz(STARTS[-1] + HORIZON)
    began = time.perf_counter()
    forecaster = globals()[contender](x[:TRAIN])
    seconds = time.perf_counter() - began
    with np.errstate(all="ignore"):
        forecast = forecaster(np.stack([x[s - 300 : s] for s in STARTS]))
        error = np.linalg.norm(forecast - np.stack([x[s : s + HORIZON] for s in STARTS]), axis=-1)
    valid = np.cumprod(error < 0.5 * np.sqrt(x.var(0).sum()), axis=1).sum(1)
    return valid.mean() * LYAPUNOV_TIMES_PER_STEP, seconds


if __name__ == "__main__":
    print("{:.1f} Lyapunov times, fit {:.2f} s".format(*measure(sys.argv[1])))
