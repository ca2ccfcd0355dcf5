import pickle

import ngrc
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import features, fit, lorenz, noise, wire

pytestmark = pytest.mark.kernels

SHAPES = [(1, {"k": 1}), (3, {}), (2, {"k": 3, "s": 4, "p": 3}), (5, {"taps": (7, 1)}), (9, {"p": 1}), (1, {"p": 7})]


def contracting(channels, options):
    model = wire(channels, **options)
    readout = model.layers[-1]
    readout.set_weights(noise(channels, readout.in_features) / readout.in_features, 0.2 * noise(channels))
    return model


@pytest.mark.parametrize(("channels", "options"), SHAPES)
def test_a_forecast_matches_a_numpy_loop(channels, options):
    model, x = contracting(channels, options), noise(3, 10, channels)
    forecast, readout = model.forecast(x, horizon=40), model.layers[-1]
    for _ in range(40):
        x = np.concatenate([x, features(x[:, -10:], **options)[:, -1:] @ readout.weight.T + readout.bias], 1)
    assert_allclose(forecast, x[:, 10:], atol=1e-13)


@pytest.mark.parametrize(("channels", "options"), SHAPES)
def test_a_series_has_the_same_bits_alone_and_in_any_batch(channels, options):
    model, x = contracting(channels, options), noise(257, 10, channels)
    alone = np.stack([model.forecast(series, horizon=70) for series in x])
    for batch in (1, 2, 3, 5, 8, 9, 17, 31, 33, 65, 127, 257):
        assert_array_equal(model.forecast(x[:batch], horizon=70), alone[:batch])


def test_results_have_the_same_bits_on_any_number_of_threads():
    x, results, before = lorenz(100_000), set(), ngrc.get_num_threads()
    try:
        for threads in (1, 2, 5):
            ngrc.set_num_threads(threads)
            assert ngrc.get_num_threads() == threads
            models = fit(wire(3), x), fit(wire(3, solver="qr"), x), fit(wire(3, k=3, p=3), x[:20_000])
            outputs = models[0](x), models[0].forecast(x.reshape(500, 200, 3), horizon=300)
            results.add(pickle.dumps((models, outputs)))
    finally:
        ngrc.set_num_threads(before)
    assert len(results) == 1


def test_reset_false_carries_on_from_a_forecast_a_warmup_or_a_fit(x):
    model = fit(wire(3, k=3, s=2), x)
    after_fit, whole = model.forecast(x[-1:], horizon=30, reset=False), model.forecast(x, horizon=30)
    assert_array_equal(after_fit, whole)
    for cut in (1, 2, 17):
        first = model.forecast(x, horizon=cut)
        assert_array_equal(model.forecast(first[-1:], horizon=30 - cut, reset=False), whole[cut:])
    model.warmup(x[:-1])
    assert_array_equal(model.forecast(x[-1:], horizon=30, reset=False), whole)


def test_initial_feedback_is_one_more_row_of_history(model, x):
    batch = x.reshape(4, 250, 3)
    for history, row, whole in (x[:-1], x[-1], x), (batch[:, :-1], batch[:, -1:], batch):
        assert_array_equal(model.forecast(history, horizon=9, initial_feedback=row), model.forecast(whole, horizon=9))


def test_return_warmup_puts_the_one_step_predictions_first(model, x):
    expected = np.concatenate([model.warmup(x[:-1], return_outputs=True), model.forecast(x, horizon=9)])
    assert_array_equal(model.forecast(x, horizon=9, return_warmup=True), expected)


def test_calls_carry_state_until_it_is_reset(model, x):
    model.reset_reservoirs()
    whole = model(x)
    assert not np.array_equal(model(x)[0], whole[0])
    model.reset_reservoirs()
    assert_array_equal(np.concatenate([model(x[:3]), model(x[3:])]), whole)


def test_divergence_names_the_series_and_the_step_or_spares_the_others():
    model, history = wire(1, k=1), np.full((40, 1, 1), 0.5)
    fit(model, [np.array([[value], [value**2]]) for value in np.linspace(0, 1, 50)])
    history[37] = 2
    with pytest.raises(ngrc.DivergenceError, match=r"series 37 .* step 4; .*alpha") as caught:
        model.forecast(history, horizon=500)
    error, kept = pickle.loads(pickle.dumps(caught.value)), model.forecast(history, horizon=500, on_divergence="nan")
    assert (error.series, error.step) == (37, 4)
    assert_array_equal(error.partial, kept[:, :4])
    assert np.argwhere(np.isnan(kept[..., 0])).tolist() == [[37, step] for step in range(4, 500)]
    assert_array_equal(kept[:37], model.forecast(history[:37], horizon=500))


def test_the_usual_workflow_follows_lorenz():
    data = ngrc.lorenz(5000, seed=0)
    warmup, train, target, history, truth = ngrc.utils.prepare_esn_data(
        data, warmup_steps=20, train_steps=3000, val_steps=1000, normalize=True
    )
    model = wire(3, k=2, s=1, p=2)
    ngrc.ESNTrainer(model).fit(warmup_inputs=(warmup,), train_inputs=(train,), targets={"next": target})
    forecast = model.forecast(history, horizon=200)
    assert forecast.shape == (1, 200, 3)
    assert ngrc.valid_prediction_time(forecast, truth) == 200
    assert "fitted to 3000 rows" in model.summary()
