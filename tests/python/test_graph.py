import pickle

import ngrc
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import echo, features, lorenz, noise, ridge

pytestmark = pytest.mark.kernels


def random_layer(random, widths, name):
    """A layer, the earlier nodes that it takes, and its numpy version."""
    first, other = len(widths) - 1 - random.integers(2), random.integers(len(widths))
    width, kind = widths[first], random.integers(11)
    if kind < 3 and width <= 6:
        options = {"taps": random.permutation(4)[: random.integers(1, 4)], "p": random.integers(1, 3)}
        return ngrc.NGReservoir(width, **options), [first], lambda x: features(x, **options)
    if kind == 3:
        layer = ngrc.ESNLayer(5, width, widths[other], leak_rate=0.7, density=0.5)
        return layer, [first, other], lambda *parts: echo(layer, np.concatenate(parts, -1))
    if kind in (4, 5):
        return ngrc.Concatenate(), [first, other], lambda *parts: np.concatenate(parts, -1)
    if kind == 6:
        return ngrc.Add(), [first, random.choice(np.flatnonzero(np.equal(widths, width)))], np.add
    if kind == 7:
        columns = random.integers(width, size=3)
        return ngrc.Select(columns), [first], lambda x: x[..., columns]
    if kind == 8:
        return ngrc.CGReadoutLayer(width, 2, bool(random.integers(2)), name, alpha=0.1), [first], None
    plain = [
        (ngrc.Sin(), np.sin),
        (ngrc.Cos(), np.cos),
        (ngrc.Power(2), np.square),
        (ngrc.Clamp([[-0.3, 0.5]] * width), lambda x: x.clip(-0.3, 0.5)),
        (ngrc.Standardize(width, 0.1, 2), lambda x: (x - 0.1) / 2),
    ]
    layer, function = plain[random.integers(len(plain))]
    return layer, [first], function


@pytest.mark.parametrize("seed", range(100))
def test_a_random_graph_fits_runs_and_forecasts_as_a_naive_interpreter_does(seed):
    random = np.random.default_rng(seed)
    symbols, nodes = [ngrc.reservoir_input(2), ngrc.reservoir_input(1)], []
    for index in range(random.integers(2, 8)):
        nodes.append(random_layer(random, [symbol.width for symbol in symbols], str(index)))
        symbols.append(nodes[-1][0](*(symbols[source] for source in nodes[-1][1])))
    last = ngrc.CGReadoutLayer(symbols[-1].width, 2, name="last", alpha=0.1)
    model = ngrc.ESNModel(symbols[:2], [last(symbols[-1]), *symbols[2:]])
    nodes.append((last, [len(symbols) - 1], None))

    def interpret(*values):
        values = list(values)
        for layer, sources, function in nodes:
            inputs = [values[source] for source in sources]
            values.append(function(*inputs) if function else inputs[0] @ layer.weight.T + layer.bias)
        return values

    batch, rows, lag = random.choice([1, 2, 9]), random.choice([60, 200, 700]), model.warmup_length + seed % 3
    x, u, target = noise(batch, rows, 2), noise(batch, rows + 5, 1, seed=1), noise(batch, rows - lag, 2, seed=2)
    readouts = [(layer, sources[0]) for layer, sources, function in nodes if function is None]
    targets = {layer.name: target for layer, _ in readouts}
    ngrc.ESNTrainer(model).fit((x[:, :lag], u[:, :lag]), (x[:, lag:], u[:, lag:rows]), targets)
    values = interpret(x, u[:, :rows])
    for layer, source in readouts:
        taken = np.concatenate(values[source][:, lag:])
        weight, bias = ridge(taken, np.concatenate(target), 0.1, "bias=True" in repr(layer))
        assert_allclose(layer(taken), taken @ weight.T + bias, atol=1e-5)

    model = pickle.loads(pickle.dumps(model))
    model.reset_reservoirs()
    chunks = [model(x[:, part], u[:, part]) for part in (slice(3), slice(3, rows - 4), slice(rows - 4, rows))]
    for parts, expected in zip(zip(*chunks, strict=True), [values[-1], *values[2:-1]], strict=True):
        assert_allclose(np.concatenate(parts, 1), expected, 1e-9, 1e-9)

    forecast = model.forecast((x, u[:, :rows]), u[:, rows:], horizon=6)
    values = interpret(np.concatenate([x, forecast[0][:, :-1]], 1), u)
    for output, expected in zip(forecast, [values[-1], *values[2:-1]], strict=True):
        assert_allclose(output, expected[:, rows - 1 :], 1e-9, 1e-9)


def test_a_driver_row_has_the_time_of_its_forecast_row():
    x, u = np.zeros(600), noise(600) / 2
    for t in range(1, 599):
        x[t + 1] = 0.5 * x[t] - 0.2 * x[t - 1] ** 2 + u[t] - 0.3 * u[t - 1] * x[t]
    inputs = ngrc.reservoir_input(1), ngrc.reservoir_input(1)
    model = ngrc.ESNModel(inputs, ngrc.CGReadoutLayer(15, 1, alpha=0)(ngrc.NGReservoir(2)(ngrc.Concatenate()(*inputs))))
    ngrc.ESNTrainer(model).fit((x[:1], u[:1]), (x[1:499], u[1:499]), x[2:500])
    for future in u[500:599], u[500:]:
        assert_allclose(model.forecast((x[:500], u[:500]), (future,), horizon=100), x[500:], atol=1e-9)
    assert_allclose(model.forecast((x[:499], u[:499]), u[499:], horizon=100, initial_feedback=x[499]), x[500:], 0, 1e-9)
    assert np.abs(model.forecast((x[:500], u[:500]), u[499:], horizon=100) - x[500:]).max() > 0.1
    for future, message in (u[:98], "98 rows.* needs 99"), (None, "forecast_inputs"), (u * np.nan, "NaN"):
        with pytest.raises(ValueError, match=message):
            model.forecast((x, u), future, horizon=100)


def test_a_readout_learns_from_what_the_one_before_gives_and_not_from_its_target():
    x, inp = noise(300, 2), ngrc.reservoir_input(2)
    first, second = ngrc.CGReadoutLayer(2, 1, name="a", alpha=100), ngrc.CGReadoutLayer(1, 1, name="b", alpha=0)
    model = ngrc.ESNModel(inp, second(first(inp)))
    ngrc.ESNTrainer(model).fit(x[:0], x, {"b": x[:, 1], "a": x.sum(1)})
    slope, intercept = np.polyfit(first(x)[:, 0], x[:, 1], 1)
    assert_allclose([second.weight[0, 0], second.bias[0]], [slope, intercept], atol=1e-9)


def test_standardize_learns_from_the_training_rows_unless_it_was_given_statistics():
    unit, scales = noise(3000, 4), np.array([1e-200, 1e200, 1, 0])
    x, inp = unit * scales + [0, 0, 1e8, 0.1], ngrc.reservoir_input(4)
    learned, given = ngrc.Standardize(4), ngrc.Standardize(4, mean=1, std=[1, 2, 3, 4])
    model = ngrc.ESNModel(inp, (learned(inp), given(inp)))
    ngrc.ESNTrainer(model).fit(x[:50], x[50:], {})
    assert_allclose(learned.mean, unit[50:].mean(0) * scales + [0, 0, 1e8, 0.1], 1e-12)
    assert_allclose(learned.std, unit[50:].std(0) * scales + [0, 0, 0, 1], 1e-8)
    assert_allclose(model(x), [(x - learned.mean) / learned.std, (x - 1) / [1, 2, 3, 4]], 1e-14)


@pytest.mark.parametrize(("units", "batch"), [(1, 1), (7, 3), (64, 1), (129, 19)])
def test_an_echo_state_layer_follows_its_formula_in_chunks(units, batch):
    x, layer = 3 * noise(batch, 50, 3), ngrc.ESNLayer(units, 2, 1, leak_rate=0.3, seed=4)
    states = np.concatenate([layer(part[..., :2], part[..., 2:]) for part in np.split(x, [11], 1)], 1)
    assert_allclose(states, echo(layer, x), atol=1e-13)
    assert_array_equal(layer.get_state(), states[:, -1])


@pytest.mark.parametrize(("units", "density"), [(1, 1), (2, 1), (10, 0.1), (12, 0.2), (50, 0.1), (200, 0.05), (40, 1)])
def test_an_echo_state_layer_has_its_spectral_radius_density_and_seed(units, density):
    def weights(seed):
        return ngrc.ESNLayer(units, 2, spectral_radius=1.3, density=density, seed=seed).weights()

    for recurrent, inputs, bias in map(weights, range(4)):
        assert np.abs(np.linalg.eigvals(recurrent)).max() == pytest.approx(1.3, rel=1e-3)
        assert np.count_nonzero(recurrent) == units * round(units * density)
        assert np.abs(np.c_[inputs, bias]).max() <= 1
    assert pickle.dumps(weights(0)) == pickle.dumps(weights(0)) != pickle.dumps(weights(1))


@pytest.mark.parametrize("hybrid", [False, True])
def test_an_echo_state_layer_forecasts_lorenz_alone_or_beside_monomials(hybrid):
    x, inp = lorenz(3050), ngrc.reservoir_input(3)
    states = ngrc.Concatenate()(ngrc.ESNLayer(100, 3, spectral_radius=0.5)(inp), *[ngrc.NGReservoir(3)(inp)] * hybrid)
    model = ngrc.ESNModel(inp, ngrc.CGReadoutLayer(states.width, 3)(states))
    ngrc.ESNTrainer(model).fit(x[:100], x[100:2999], x[101:3000])
    assert_allclose(model.forecast(x[2800:3000], horizon=50), x[3000:], atol=0.05)
