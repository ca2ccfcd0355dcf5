import pickle

import ngrc
import numpy as np
import pytest
from oracles import fit, run_script, wire


@pytest.mark.parametrize(
    ("build", "name", "values"),
    [
        (lambda **given: ngrc.NGReservoir(3, **given), "k", [0, -1, 2.0, True, "2", 10**9, 2**64]),
        (lambda **given: ngrc.NGReservoir(3, **given), "p", [0, 101]),
        (lambda **given: ngrc.NGReservoir(3, **given), "taps", [[], [0, 0], [-1], [2**62], 3]),
        (lambda **given: ngrc.NGReservoir(3, **given), "degrees", [[0], [101], "2"]),
        (lambda **given: ngrc.NGReservoir(3, **given), "cumulative", [1, "no"]),
        (lambda **given: ngrc.NGReservoir(3, **given), "device", ["tpu"]),
        (lambda **given: ngrc.CGReadoutLayer(3, 3, **given), "alpha", [-1, np.nan, np.inf, "0"]),
        (lambda **given: ngrc.CGReadoutLayer(3, 3, **given), "tol", [-1, 1]),
        (lambda **given: ngrc.CGReadoutLayer(3, 3, **given), "solver", ["svd"]),
        (lambda **given: ngrc.CGReadoutLayer(3, 3, **given), "name", [3]),
        (lambda **given: ngrc.ESNLayer(9, 3, **given), "leak_rate", [0, 1.5]),
        (lambda **given: ngrc.ESNLayer(9, 3, **given), "spectral_radius", [-1]),
        (lambda **given: ngrc.Standardize(2, **given), "std", [0, -1, np.nan, [1, 2, 3]]),
        (ngrc.Select, "columns", [[], [-1], [0.5]]),
        (ngrc.Power, "exponent", [np.nan]),
        (ngrc.reservoir_input, "channels", [0]),
        (ngrc.set_num_threads, "n", [0, 10**6]),
        (lambda **given: ngrc.lorenz(100, **given), "dt", [0, 1]),
    ],
)
def test_a_bad_parameter_is_refused_by_name(build, name, values):
    for value in values:
        with pytest.raises((TypeError, ValueError), match=rf"\b{name}\b"):
            build(**{name: value})


@pytest.mark.parametrize("given", [{"alpha": 10**400}, {"taps": np.array(1)}])
def test_a_parameter_that_cannot_be_converted_is_refused_by_name(given):
    with pytest.raises((TypeError, ValueError), match=next(iter(given))):
        ngrc.CGReadoutLayer(1, 1, **given) if "alpha" in given else ngrc.NGReservoir(1, **given)


def test_bad_wiring_is_refused():
    a, b, layer = ngrc.reservoir_input(2), ngrc.reservoir_input(3), ngrc.NGReservoir(2)
    twins = [ngrc.CGReadoutLayer(2, 2, name="twin")(a) for _ in range(2)]
    for message, build in {
        "built for 2 columns": lambda: layer(b),
        "one width": lambda: ngrc.Add()(a, b),
        "only 2": lambda: ngrc.Select(2)(a),
        "not in inputs": lambda: ngrc.ESNModel(a, ngrc.Sin()(b)),
        "stands twice": lambda: ngrc.ESNModel(a, [layer(a), layer(a)]),
        "two readouts are named": lambda: ngrc.ESNModel(a, twins),
        "feeds the first output back": lambda: ngrc.ESNModel(a, layer(a)).forecast(np.ones((5, 2)), horizon=1),
    }.items():
        with pytest.raises(ValueError, match=message):
            build()


@pytest.mark.parametrize("mixed", [lambda symbol, x: (symbol, x), lambda symbol, x: (x, symbol)])
def test_a_layer_takes_symbols_or_data_but_not_both(mixed, x):
    with pytest.raises(TypeError, match="not both"):
        ngrc.Add()(*mixed(ngrc.reservoir_input(3), x))


def test_an_unfitted_model_pickles_but_does_not_run(x):
    model = pickle.loads(pickle.dumps(wire(3)))
    uses = lambda: model(x), lambda: model.forecast(x, horizon=1), lambda: model.layers[-1].weight
    for use in *uses, lambda: ngrc.Standardize(3)(x), lambda: ngrc.Standardize(3).mean:
        with pytest.raises(ngrc.NotFittedError):
            use()
    assert fit(model, x).layers[-1].is_fitted


def gap(x):
    return np.where(np.arange(len(x))[:, None] == 700, np.nan, x)


FAILURES = {
    "warmup_inputs has 0 rows": lambda model, x: ngrc.ESNTrainer(model).fit(x[:0], x, x),
    "train_inputs has no rows": lambda model, x: ngrc.ESNTrainer(model).fit(x, x[:0], x[:0]),
    "train_inputs has NaN at series 0, row 700": lambda model, x: ngrc.ESNTrainer(model).fit(x, gap(x), x),
    "target .* NaN at series 0, row 700": lambda model, x: ngrc.ESNTrainer(model).fit(x, x, gap(x)),
    "999 rows .* 1000": lambda model, x: ngrc.ESNTrainer(model).fit(x, x, x[1:]),
    'key "other".*"next"': lambda model, x: ngrc.ESNTrainer(model).fit(x, x, {"other": x}),
    "no entry": lambda model, x: ngrc.ESNTrainer(model).fit(x, x, {}),
    "transposed": lambda model, x: ngrc.ESNTrainer(model).fit(x, x.T, x),
    "must hold 1 input": lambda model, x: ngrc.ESNTrainer(model).fit((x, x), (x, x), x),
    "scale": lambda model, x: fit(model, x * 1e200),
    "inputs has NaN": lambda model, x: model(gap(x)),
    "horizon": lambda model, x: model.forecast(x, horizon=0),
    "on_divergence must": lambda model, x: model.forecast(x, horizon=1, on_divergence="ignore"),
    "initial_feedback": lambda model, x: model.forecast(x, horizon=1, initial_feedback=x[:2]),
    "initial_feedback is not": lambda model, x: model.forecast(x, horizon=1, initial_feedback=[[1, 2], [3]]),
    "forecast_inputs": lambda model, x: model.forecast(x, x, horizon=5),
    "diverged": lambda model, x: model.forecast(x * 100, horizon=100),
    "bytes": lambda model, x: model.forecast(x, horizon=2**60),
    "weight must have shape": lambda model, x: model.layers[-1].set_weights(x),
    "state has shape": lambda model, x: model.layers[0].set_state(x),
}


@pytest.mark.parametrize("message", FAILURES)
def test_a_failed_call_gives_its_cause_and_leaves_the_model_as_it_was(model, x, message):
    before = pickle.dumps(model)
    with pytest.raises((ValueError, MemoryError, ngrc.DivergenceError), match=message):
        FAILURES[message](model, x[::-1])
    assert pickle.dumps(model) == before


def test_a_failure_in_a_later_readout_leaves_the_earlier_one_unfitted(x):
    inp, first = ngrc.reservoir_input(3), ngrc.CGReadoutLayer(3, 3, name="a")
    model = ngrc.ESNModel(inp, ngrc.CGReadoutLayer(3, 3, name="b")(ngrc.Power(0.5)(first(inp))))
    with pytest.raises(ValueError, match=r"finite|NaN"):
        ngrc.ESNTrainer(model).fit(x, x, {"a": x, "b": x})
    assert not first.is_fitted


@pytest.mark.filterwarnings("ignore:.*over 10,000")
def test_a_job_too_large_for_memory_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"4545401 features.* \d+ bytes"):
        fit(wire(100, k=3, p=3), np.ones((9, 100)))
    for job in lambda: ngrc.NGReservoir(100, k=9, p=9), lambda: ngrc.ESNLayer(10**8, 1), lambda: ngrc.lorenz(10**15):
        with pytest.raises(MemoryError, match="bytes"):
            job()


@pytest.mark.parametrize("batch", ["np.broadcast_to(1.0, (10**13, 2, 1))", "np.empty((10**13, 0, 1))"])
def test_a_view_of_countless_series_does_not_abort_the_process(batch):
    script = f"""
        import ngrc, numpy as np
        try:
            ngrc.NGReservoir(1)({batch})
        except MemoryError as error:
            print(error)
    """
    assert "10000000000000 series" in run_script(script)


def test_a_readout_refitted_through_another_model_leaves_no_stale_bounds():
    x, inp, readout = np.sin(0.3 * np.arange(200)), ngrc.reservoir_input(1), ngrc.CGReadoutLayer(1, 1)
    first, second = ngrc.ESNModel(inp, readout(inp)), ngrc.ESNModel(inp, readout(inp))
    for model, data in [(first, x), (second, 1e9 * x + 1e12)]:
        ngrc.ESNTrainer(model).fit(data[:1], data[1:-1], data[2:])
    assert np.array_equal(first.forecast(data, horizon=2), second.forecast(data, horizon=2))
