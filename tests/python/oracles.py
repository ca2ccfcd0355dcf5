"""Plain numpy versions of what ngrc computes, and the set-up that tests share."""

import itertools
import subprocess
import sys
import textwrap

import ngrc
import numpy as np


def noise(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape)


def lorenz(rows, seed=0):
    """One series, scaled to about [-1, 1]."""
    return (ngrc.lorenz(rows, seed=seed)[0] - [0, 0, 24]) / 24


def features(x, k=2, s=1, p=2, cumulative=False, include_constant=True, include_linear=True, taps=None, degrees=None):
    """The features of ``(..., time, channels)``, with zeros before the first row."""
    lags, rows = range(0, k * s, s) if taps is None else taps, x.shape[-2]
    padded = np.concatenate([np.zeros((*x.shape[:-2], max(lags), x.shape[-1])), x], -2)
    linear = np.concatenate([padded[..., max(lags) - lag :, :][..., :rows, :] for lag in lags], -1)
    degrees = range(1 if cumulative else p, p + 1) if degrees is None else degrees
    degrees = sorted({*degrees, *[0] * include_constant, *[1] * include_linear})
    terms = (itertools.combinations_with_replacement(range(linear.shape[-1]), degree) for degree in degrees)
    return np.stack([linear[..., list(term)].prod(-1) for term in itertools.chain(*terms)], -1)


def echo(layer, x):
    recurrent, inputs, bias = layer.weights()
    states, leak = [np.zeros((*x.shape[:-2], len(bias)))], layer.leak_rate
    for row in np.moveaxis(x, -2, 0):
        states.append((1 - leak) * states[-1] + leak * np.tanh(row @ inputs.T + states[-1] @ recurrent.T + bias))
    return np.stack(states[1:], -2)


def ridge(rows, targets, alpha, bias=True):
    """The weight and the bias, by Householder QR of the rows stacked on the penalty."""
    columns = rows.shape[1]
    # A shift changes only the bias, and keeps the digits that an offset would cost.
    centre, level = (rows.mean(0), targets.mean(0)) if bias else (np.zeros(columns), np.zeros(targets.shape[1]))
    stacked = np.block([[rows - centre, np.ones((len(rows), +bias))], [alpha**0.5 * np.eye(columns, columns + bias)]])
    q, r = np.linalg.qr(stacked)
    solution = np.linalg.solve(r, q[: len(rows)].T @ (targets - level))
    return solution[:columns].T, level + solution[columns:].sum(0) - centre @ solution[:columns]


def wire(channels, alpha=1e-6, bias=True, solver="auto", **options):
    """An NG layer under a readout named ``next``."""
    inp, layer = ngrc.reservoir_input(channels), ngrc.NGReservoir(channels, **options)
    readout = ngrc.CGReadoutLayer(layer.feature_dim, channels, bias, "next", alpha=alpha, solver=solver)
    return ngrc.ESNModel(inp, readout(layer(inp)))


def fit(model, x):
    """Fit each next row of a series, or of a list of them."""
    lag = model.warmup_length
    parts = [
        [one[rows] for one in x] if isinstance(x, list) else x[rows]
        for rows in (slice(lag), slice(lag, -1), slice(lag + 1, None))
    ]
    ngrc.ESNTrainer(model).fit(*parts)
    return model


def run_script(code, prefix=()):
    """What a fresh interpreter prints."""
    command = [*prefix, sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
