"""Long calls let other threads run, and stop at Ctrl-C."""

import _thread
import pickle
import threading
import time

import ngrc
import numpy as np
import pytest
from oracles import fit, noise, wire

pytestmark = pytest.mark.filterwarnings("ignore")


def repeated(x, times):
    """A batch that takes no memory."""
    return np.broadcast_to(x, (times, *x.shape))


def echo():
    inp = ngrc.reservoir_input(3)
    return ngrc.ESNModel(inp, ngrc.Select([0, 1, 2])(ngrc.ESNLayer(1000, 3)(inp)))


def fixed(k=2, p=2, **options):
    return ngrc.NGRC(k, 1, p, 1e3, **options)


def fit_all(model, batch):
    ngrc.ESNTrainer(model).fit(batch, batch, batch)


def large(x):
    """Each step takes microseconds."""
    return fixed(4, 4).fit(x)


def gap_after(x):
    return np.vstack([x, np.full((3 * 10**6, 3), np.nan)])


ENDLESS = np.broadcast_to([0.1, 0.2, 0.3], (10**11, 3))
BATCH = repeated(noise(2000, 1), 10**5)

# name: what the call may change, from some data; and a call that takes seconds at the least
CALLS = {
    "checking a graph's data": (lambda x: fit(wire(3), x), lambda model, x: fit(model, ENDLESS)),
    "checking an estimator's data": (lambda x: fixed().fit(x), lambda model, x: model.fit(ENDLESS)),
    "moments": (lambda x: wire(3, k=3, p=4), lambda model, x: fit_all(model, repeated(x, 30_000))),
    "QR": (lambda x: wire(3, k=3, p=4, solver="qr"), lambda model, x: fit_all(model, repeated(x, 3000))),
    "10,000 features": (lambda x: wire(3, k=47), fit),
    "an echo state": (lambda x: echo(), lambda model, x: model.warmup(ENDLESS[: 10**7])),
    "a forecast": (lambda x: echo(), lambda model, x: model.forecast(x[:1], horizon=10**7)),
    "a batch": (lambda x: echo(), lambda model, x: model.forecast(x[:99, None], horizon=10**5)),
    "a search": (lambda x: ngrc.NGRC(), lambda model, x: model.fit(noise(5000, 500))),
    "a local fit": (lambda x: fixed(4, 3, neighbors=2), lambda model, x: model.fit(repeated(noise(999, 99), 99))),
    "fit_each": (lambda x: ngrc.NGRC(), lambda model, x: ngrc.fit_each(model, repeated(x, 3000))),
    "partial_fit": (large, lambda model, x: model.partial_fit(np.tile(x, (1000, 1)))),
    "NGRC.forecast": (large, lambda model, x: model.forecast(3 * 10**7)),
    "an interval": (large, lambda model, x: model.forecast_interval(10**7)),
    "bridging a gap": (large, lambda model, x: model.forecast(1, history=gap_after(x))),
    "a stream over a gap": (large, lambda model, x: model.stream(gap_after(x))),
    "a stream's forecast": (large, lambda model, x: model.stream().forecast(3 * 10**7)),
    "predict": (large, lambda model, x: model.predict(repeated(x, 30_000))),
    "score": (large, lambda model, x: model.score(ENDLESS)),
    "jacobian": (large, lambda model, x: model.jacobian(repeated(x[:4], 10**6))),
    "lyapunov_spectrum": (large, lambda model, x: model.lyapunov_spectrum(steps=10**7)),
    "fixed_points": (lambda x: fixed(3).fit(noise(999, 30)), lambda model, x: model.fixed_points()),
    "a metric": (lambda x: None, lambda _, x: ngrc.rmse(ENDLESS, ENDLESS)),
    "a batch's valid time": (lambda x: None, lambda _, x: ngrc.valid_prediction_time(*[BATCH] * 2)),
    "a generator": (lambda x: None, lambda _, x: ngrc.lorenz(1, discard=10**11)),
    "building an echo state": (lambda x: None, lambda _, x: ngrc.ESNLayer(10_000, 3)),
}


def clocks():
    return np.array([time.perf_counter(), time.process_time()])


@pytest.mark.parametrize("name", CALLS)
def test_ctrl_c_stops_a_long_call_within_half_a_second_and_changes_nothing(name):
    """The interrupt comes from a Python thread, which runs only if the call has released the GIL."""
    x, (build, call), delay = noise(1000, 3), CALLS[name], 0.2
    model = build(x)
    before = pickle.dumps(model)
    timer, start = threading.Timer(delay, _thread.interrupt_main), clocks()
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            call(model, x)
        # A busy machine stretches only the first clock, and many threads only the second.
        assert min(clocks() - start) < delay + 0.5
    finally:
        timer.cancel()
    assert pickle.dumps(model) == before
