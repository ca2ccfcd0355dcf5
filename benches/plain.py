"""The estimator with fixed settings, as one would write it in vectorised numpy. No library has these methods."""

import functools
import itertools

import numpy as np
from scipy.linalg import solve


def taps(x, shape):
    """The taps of each full window of `(..., time, channels)`, newest first."""
    lag, rows = (shape.k - 1) * shape.s, x.shape[-2]
    return np.concatenate([x[..., lag - back : rows - back, :] for back in range(0, lag + 1, shape.s)], -1)


@functools.cache
def terms(variables, degree):
    """Each monomial's factors, with `variables` itself standing for a factor of one."""
    return np.array(list(itertools.combinations_with_replacement(range(variables + 1), degree))[::-1]).T


def monomials(linear, degree):
    padded = np.concatenate([linear, np.ones((*linear.shape[:-1], 1))], -1)
    return functools.reduce(np.multiply, (padded[..., factor] for factor in terms(linear.shape[-1], degree)))


class Model:
    def __init__(self, shape, x, y=None, weights=None):
        many = x if isinstance(x, list) else [x]
        self.shape, self.reach, self.gram, self.cross = shape, (shape.k - 1) * shape.s + 1, 0, 0
        self.mean, self.std = (find(np.concatenate(many), 0, dtype=float) for find in (np.nanmean, np.nanstd))
        many = [self.scaled(one) for one in many]
        linear = np.concatenate([taps(one[:-1], shape) for one in many])
        steps = np.concatenate([np.diff(one[self.reach - 1 :], axis=0) for one in many])
        self.learn(
            linear, steps if y is None else y[self.reach - 1 : -1], None if weights is None else weights[self.reach :]
        )
        self.last = many[-1][-self.reach :]

    def scaled(self, x):
        return (x - self.mean) / self.std

    def learn(self, linear, targets, weights):
        known = ~np.isnan(linear.sum(1) + targets.sum(1))
        rows, targets = monomials(linear[known], self.shape.p), targets[known]
        if weights is not None:
            rows, targets = (part * np.sqrt(weights[known, None]) for part in (rows, targets))
        self.gram, self.cross = self.gram + rows.T @ rows, self.cross + rows.T @ targets
        penalty = np.diag([0] + [self.shape.alpha] * (len(self.gram) - 1))
        self.weights = solve(self.gram + penalty, self.cross, assume_a="pos", check_finite=False)

    def partial_fit(self, chunk, forgetting):
        z = np.concatenate([self.last, self.scaled(chunk)])
        self.gram, self.cross = (part * forgetting ** len(chunk) for part in (self.gram, self.cross))
        ages = np.arange(len(chunk))[::-1]
        self.learn(taps(z[:-1], self.shape), np.diff(z[self.reach - 1 :], axis=0), forgetting**ages)
        self.last = z[-self.reach :]

    def next(self, z):
        """The row after each full window."""
        return z[..., self.reach - 1 :, :] + monomials(taps(z, self.shape), self.shape.p) @ self.weights

    def forecast(self, horizon, history=None):
        window = self.last if history is None else self.scaled(history[..., -self.reach :, :])
        z = np.concatenate([window, np.empty((*window.shape[:-2], horizon, window.shape[-1]))], -2)
        for t in range(horizon):
            z[..., t + self.reach, :] = self.next(z[..., t : t + self.reach, :])[..., 0, :]
        return z[..., self.reach :, :] * self.std + self.mean

    def forecast_interval(self, horizon):
        forecast, width = self.forecast(horizon), np.sqrt(np.arange(horizon))[:, None] * self.std
        return forecast - width, forecast + width

    def predict(self, x):
        return self.next(self.scaled(x[:-1])) * self.std + self.mean

    def backtest(self, x, horizon, origins=256):
        starts = np.linspace(0, len(x) - horizon - self.reach, origins).astype(int)
        spans = x[starts[:, None] + np.arange(self.reach + horizon)]
        errors = self.forecast(horizon, spans[:, : self.reach]) - spans[:, self.reach :]
        return np.sqrt(np.square(errors).mean(0))

    def score(self, x):
        return -np.log10(self.backtest(x, 100, 128) / x.std(0)).mean()

    def stream(self):
        return self

    def step(self, row):
        self.last = np.vstack([self.last[1:], self.scaled(row)])
        return self.next(self.last)[0] * self.std + self.mean

    def slopes(self, linear):
        """By the complex step, which is exact to rounding."""
        nudged = linear[..., None, :] + 1e-100j * np.eye(linear.shape[-1])
        return (monomials(nudged, self.shape.p).imag @ self.weights).swapaxes(-1, -2) * 1e100

    def jacobian(self, history):
        slopes = self.slopes(taps(self.scaled(history[:, -self.reach :]), self.shape)[:, 0])
        return (slopes + np.eye(*slopes.shape[1:])) * self.std[:, None] / np.tile(self.std, self.shape.k)

    def lyapunov_spectrum(self, steps, count):
        slopes = self.slopes(taps(self.scaled(self.forecast(steps)), self.shape))
        frame, total, channels = np.eye(count), 0, len(self.mean)
        for slope in slopes:
            frame, upper = np.linalg.qr(np.vstack([frame[:channels] + slope @ frame, frame[:-channels]]))
            total += np.log(abs(np.diag(upper)))
        return total / steps
