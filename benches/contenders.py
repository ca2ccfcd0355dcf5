"""The same three jobs (features, fit, forecast) in each library, behind one interface.

Every contender takes float64 data shaped (batch, time, channels). One that cannot do a job raises
NotImplementedError.
"""

import functools
import itertools
import warnings
from dataclasses import dataclass

import numpy as np

WARMUP = 40


@dataclass(frozen=True)
class Shape:
    d: int
    k: int
    p: int
    s: int = 1
    cumulative: bool = True
    alpha: float = 1e-3
    drivers: int = 0  # so many of the d channels, the last ones, are known ahead and not forecast
    stable: bool = False  # whether the fit must avoid the normal equations

    @property
    def fed(self):
        return self.d - self.drivers

    @property
    def warmup(self):
        return max(WARMUP, (self.k - 1) * self.s + 1)


@functools.cache
def driver_plan(batch, horizon, drivers):
    return np.tile(0.2 + np.sin(0.1 * np.arange(horizon))[:, None], (batch, 1, drivers))


class GraphApi:
    """resdag and ngrc: the same calls in both."""

    def __init__(self, lib, shape, wrap):
        self.lib, self.shape, self.wrap, self.whole = lib, shape, wrap, None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.layer = lib.NGReservoir(
                input_dim=shape.d, k=shape.k, s=shape.s, p=shape.p, cumulative=shape.cumulative
            )
        inputs = [lib.reservoir_input(width) for width in (shape.fed, shape.drivers) if width]
        joined = lib.Concatenate()(*inputs) if shape.drivers else inputs[0]
        readout = self.readout(self.layer.feature_dim, shape)
        self.model = lib.ESNModel(inputs if shape.drivers else joined, readout(self.layer(joined)))

    def inputs(self, x):
        """An array for each input. Users hold them apart already, so a repeated call does not pay for the split."""
        if not self.shape.drivers:
            return (self.wrap(x),)
        if x is not self.whole:
            self.whole, self.parts = x, tuple(self.wrap(part.copy()) for part in np.split(x, [self.shape.fed], 2))
        return self.parts

    def readout(self, width, shape):
        solver = "qr" if shape.stable else "auto"
        return self.lib.layers.CGReadoutLayer(width, shape.fed, name="output", alpha=shape.alpha, solver=solver)

    def features(self, x):
        self.layer.reset_state()
        return self.layer(self.wrap(x))

    def fit(self, x):
        inputs, warmup = self.inputs(x), self.shape.warmup
        self.lib.ESNTrainer(self.model).fit(
            warmup_inputs=tuple(part[:, :warmup] for part in inputs),
            train_inputs=tuple(part[:, warmup:-1] for part in inputs),
            targets={"output": inputs[0][:, warmup + 1 :]},
        )

    def forecast(self, history, horizon):
        drivers = self.shape.drivers
        future = (self.wrap(driver_plan(len(history), horizon, drivers)),) if drivers else None
        return np.asarray(self.model.forecast(self.inputs(history), future, horizon=horizon))


class Ngrc(GraphApi):
    def __init__(self, shape):
        import ngrc

        super().__init__(ngrc, shape, lambda x: x)


class Resdag(GraphApi):
    """With its direct solver: its default stops at 100 iterations, short of the answer."""

    def __init__(self, shape):
        import resdag
        import torch

        torch.set_grad_enabled(False)
        super().__init__(resdag, shape, torch.from_numpy)
        self.model.double()

    def readout(self, width, shape):
        kind = self.lib.SVDReadoutLayer if shape.stable else self.lib.CholeskyReadoutLayer
        return kind(width, shape.fed, name="output", alpha=shape.alpha)


class Reservoirpy:
    """Exact degree only, so it runs just the p=2 and non-cumulative shapes."""

    def __init__(self, shape):
        if (shape.cumulative and shape.p > 2) or shape.p == 1 or shape.drivers or shape.stable:
            raise NotImplementedError
        self.shape = shape

    def node(self):
        from reservoirpy.nodes import NVAR

        return NVAR(delay=self.shape.k, order=self.shape.p, strides=self.shape.s)

    def features(self, x):
        return self.node().run(x[0])

    def fit(self, x):
        from reservoirpy.nodes import Ridge

        self.model = self.node() >> Ridge(ridge=self.shape.alpha)
        x = x[0] if len(x) == 1 else x
        self.model.fit(x[..., :-1, :], x[..., 1:, :], warmup=self.shape.warmup)

    def forecast(self, history, horizon):
        if len(history) > 1:
            raise NotImplementedError
        out = [self.model.run(history[0])[-1]]
        for _ in range(horizon - 1):
            out.append(self.model(out[-1]))
        return np.array(out)[None]


class Rclib:
    """C++ on Eigen. It has no tap spacing, no batches and no way to read the features."""

    def __init__(self, shape):
        if shape.s > 1 or not shape.cumulative or shape.drivers or shape.stable:
            raise NotImplementedError
        self.shape = shape

    def features(self, x):
        raise NotImplementedError

    def fit(self, x):
        from rclib import ESN, readouts, reservoirs

        if len(x) > 1:
            raise NotImplementedError
        self.model = ESN()
        self.model.add_reservoir(reservoirs.Nvar(self.shape.k, self.shape.p))
        self.model.set_readout(readouts.Ridge(self.shape.alpha, include_bias=True, solver="cholesky"))
        self.model.fit(x[0, :-1], x[0, 1:], washout_len=self.shape.warmup)

    def forecast(self, history, horizon):
        return np.stack([self.model.predict_generative(h, horizon) for h in history])


class Handmade:
    """What an expert writes when the libraries are too slow: numba loops and BLAS syrk."""

    def __init__(self, shape):
        import kernels

        self.kernels, self.shape = kernels, shape
        terms = [
            term
            for degree in range(shape.p + 1)
            for term in itertools.combinations_with_replacement(range(shape.d * shape.k), degree)
        ]
        if not shape.cumulative and shape.p > 2:
            raise NotImplementedError
        index = {term: i for i, term in enumerate(terms)}
        self.parent = np.array([index[t[:-1]] if t else 0 for t in terms], np.uint32)
        self.factor = np.array([index[t[-1:]] if t else 0 for t in terms], np.uint32)
        self.lags = (shape.k - 1) * shape.s

    def rows(self, series, out):
        self.kernels.rows(series, self.shape.k, self.shape.s, self.parent, self.factor, out)

    def features(self, x):
        out = np.empty((1, x.shape[1], len(self.parent)))
        series = np.vstack([np.zeros((self.lags, self.shape.d)), x[0]])
        self.kernels.rows_parallel(series, self.shape.k, self.shape.s, self.parent, self.factor, out[0])
        return out

    def blocks(self, x):
        """Features and their targets, about 4,096 rows at a time. Short series share a block."""
        rows, width = x.shape[1] - 1 - WARMUP, len(self.parent)
        block, together = np.empty((4096, width)), 4096 // rows
        if len(x) > 1 and together:
            for group in np.split(x[:, WARMUP - self.lags :], range(together, len(x), together)):
                part = block[: len(group) * rows]
                out = part.reshape(len(group), rows, width)
                self.kernels.rows_of_each(group, self.shape.k, self.shape.s, self.parent, self.factor, out)
                yield part, group[:, self.lags + 1 :].reshape(len(part), -1)
            return
        for series in x:
            for start in range(WARMUP, len(series) - 1, len(block)):
                part = block[: min(len(block), len(series) - 1 - start)]
                self.rows(series[start - self.lags : start + len(part)], part)
                yield part, series[start + 1 : start + 1 + len(part)]

    def fit(self, x):
        from scipy.linalg import cho_factor, cho_solve

        width, fed = len(self.parent), self.shape.fed
        gram, cross = np.zeros((width, width)), np.zeros((width, fed))
        for part, targets in self.blocks(x):
            gram += part.T @ part
            cross += part.T @ targets[:, :fed]
        gram[range(1, width), range(1, width)] += self.shape.alpha
        factor = cho_factor(gram, check_finite=False, overwrite_a=True)
        self.weights = np.ascontiguousarray(cho_solve(factor, cross, check_finite=False).T)

    def forecast(self, history, horizon):
        run = self.kernels.rollout if len(history) == 1 else self.kernels.rollout_parallel
        tail = np.ascontiguousarray(history[:, history.shape[1] - self.lags - 1 :])
        plan = driver_plan(len(history), horizon, self.shape.drivers) if self.shape.drivers else None
        return run(tail, plan, horizon, self.shape.k, self.shape.s, self.parent, self.factor, self.weights)


PEERS = {"resdag": Resdag, "reservoirpy": Reservoirpy, "rclib": Rclib, "numba+BLAS": Handmade}
