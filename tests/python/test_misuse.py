"""Random calls with random arguments. Whatever comes of one, it is never a panic, which is no `Exception`."""

import pickle
from operator import attrgetter

import ngrc
import numpy as np
import pytest

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("ignore")]

CLEAR = ValueError, TypeError, MemoryError, ngrc.DivergenceError, ngrc.NotFittedError
ODD = [np.nan, np.inf, 0.0, 1e308, -1e200, 1e-200, 5e-324]


class Caller:
    """Draws arguments that are mostly sound, so that calls get past their first check."""

    def __init__(self, seed):
        self.random, self.results = np.random.default_rng(seed), 0

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def mostly(self, usual, *others):
        return usual if self.random.random() < 0.93 else self.pick(*others)

    def count(self, most):
        return self.mostly(int(self.random.integers(1, most + 1)), 0, -1, 2**63 - 1, 2**40, 1.5, None)

    def array(self, batch, rows, channels):
        shape = [self.mostly(size, 0, 1, size + 1) for size in (batch, rows, channels)]
        noise = self.random.standard_normal(shape)
        x = self.pick(noise, noise.cumsum(1), np.exp(2 * noise), np.sin(np.indices(shape).sum(0)), noise > 1, 0 * noise)
        x = x * self.mostly(1.0, *ODD)
        x[self.random.random(shape) < self.pick(0, 0, 0, 0.01, 0.2)] = self.pick(np.nan, *ODD)
        return self.mostly(x, list(x), x[:, ::-1], x.astype(np.float32), x.sum(0), x.ravel(), None)

    def __call__(self, call, *arguments, **named):
        try:
            result = call(*arguments, **named)
        except CLEAR:
            return None
        self.results += 1
        return result


def misuse_an_estimator(do):
    batch, rows, channels = do.pick(1, 1, 3), do.pick(3, 12, 40, 150), do.pick(1, 2, 5)
    driven, infers = do.pick(0, 0, 2), do.pick(0, 0, 0, 1)

    def part(width, rows=rows):
        return do.array(batch, rows, width) if do.mostly(width, 0) else None

    settings = [do.pick(do.count(3), do.count(3), "auto", [1, do.count(3)]) for _ in "ksp"]
    options = {
        "driver_lag": do.pick(0, 1),
        "neighbors": do.pick(None, None, None, 0, 1),
        "periodic": do.pick(True, False),
    }
    model = ngrc.NGRC(*settings, do.pick(0.0, 1e-6, 1e200, "auto"), **options)
    if not do(model.fit, part(channels), part(infers), drivers=part(driven), sample_weight=part(do.pick(0, 0, 0, 1))):
        return
    for _ in range(3):
        for forecast in model.forecast, model.forecast_interval:
            do(forecast, do.count(30), drivers=part(driven, 30), on_divergence=do.pick("raise", "nan"))
            do(forecast, do.count(30), drivers=part(driven, 30), history=part(channels), history_drivers=part(driven))
        do(model.predict, part(channels), drivers=part(driven))
        do(model.backtest, part(channels), do.count(9), drivers=part(driven))
        do(model.score, part(channels), part(infers), drivers=part(driven))
        do(model.jacobian, part(channels), drivers=part(driven, 1), history_drivers=part(driven))
        held = [do.mostly(0.5, *ODD)] * driven or None
        do(model.lyapunov_spectrum, steps=do.count(50), count=do.pick(None, do.count(4)), drivers=held)
        do(model.equations, drivers=held)
        if stream := do(model.stream):
            do(stream.step, part(channels, 1), part(driven, 1), part(driven * (not model.driver_lag), 1))
            do(stream.forecast, do.count(9), drivers=part(driven, 9))
        do(attrgetter("coef_", "feature_names_", "candidates_"), model)
        do(model.summary)
        model = pickle.loads(pickle.dumps(model))
        forgetting = do.mostly(do.pick(1.0, 0.9), *ODD)
        do(model.partial_fit, part(channels), part(infers), drivers=part(driven), forgetting=forgetting)
    do(model.fixed_points, drivers=held)


def misuse_a_graph(do):
    batch, rows, channels = do.pick(1, 2, 40), do.pick(1, 9, 300), do.pick(1, 3)

    def wired():
        last = inp = ngrc.reservoir_input(channels)
        for _ in range(do.pick(1, 2)):
            layer = do.pick(
                lambda width: ngrc.NGReservoir(width, do.count(3), do.count(3), do.count(2)),
                lambda width: ngrc.ESNLayer(do.count(9), width, spectral_radius=do.mostly(0.9, *ODD)),
                lambda width: ngrc.Power(do.pick(-1, 0.5, *ODD)),
                lambda width: ngrc.Select([do.count(2), 0]),
                ngrc.Standardize,
            )
            last = layer(min(last.width, 12))(last)
        options = {"alpha": do.pick(0, 1e-6, *ODD[2:]), "solver": do.pick("auto", "qr", "cholesky")}
        return ngrc.ESNModel(inp, ngrc.CGReadoutLayer(last.width, channels, **options)(last))

    if model := do(wired):
        for _ in range(3):
            do(ngrc.ESNTrainer(model).fit, *(do.array(batch, length, channels) for length in (12, rows, rows)))
            do(model, do.array(batch, rows, channels))
            options = {name: do.pick(True, False) for name in ("reset", "return_warmup")}
            options["on_divergence"] = do.pick("raise", "nan")
            do(model.forecast, do.array(batch, rows, channels), horizon=do.count(40), **options)
            model = pickle.loads(pickle.dumps(model))
        do(ngrc.ESNModel.summary, model)


def misuse_a_helper(do):
    pair = [do.array(2, 9, 2) for _ in range(2)]
    do(do.pick(ngrc.rmse, ngrc.nrmse, ngrc.r2, ngrc.valid_prediction_time), *pair)
    do(ngrc.prepare_esn_data, pair[0], do.count(3), do.count(3), normalize=True)
    do(ngrc.fit_each, ngrc.NGRC(1, 1, do.count(2), 0.0), pair[0], drivers=do.pick(None, pair[1]))
    system = getattr(ngrc, do.pick(*ngrc.datasets.__all__))
    name = do.pick(*(name for name, value in system.__kwdefaults__.items() if isinstance(value, float)))
    do(system, do.count(5), discard=0, **{name: do.pick(0.3, -1.0, *ODD)})


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("misuse", [misuse_an_estimator, misuse_a_graph, misuse_a_helper])
def test_no_call_panics(misuse, seed):
    caller = Caller(seed)
    for _ in range(100):
        misuse(caller)
    assert caller.results > 100
